//! A connection for collecting from one agent, made again whenever it breaks.

use wirepace_core::findings::Error;
use wirepace_core::time::{MILLISECOND, Mono, SECOND};
use wirepace_core::{Failure, Result};
use wirepace_sys::clock;

use crate::control::AgentLink;
use crate::control::message::{Event, Request};
use crate::control::stint::{Collect, Collected};
use crate::coordinator::observer::Observer;
use crate::coordinator::remote::Remote;
use wirepace_datapath::duration;
use wirepace_datapath::now;

const RETRY_NS: i64 = 500 * MILLISECOND;
/// A link that is silent closes sooner. This is for a slow one with a large reply.
const LONGEST_REPLY_NS: i64 = 120 * SECOND;

/// A flow's sender and receiver.
pub type Route = [Remote; 2];

pub enum Answer {
    Collected(Box<Collected>),
    /// The agent has never heard of the stint.
    Unknown,
    Unreachable(Failure),
}

pub struct Collector<'a> {
    remote: &'a Remote,
    link: Option<AgentLink>,
    /// When to connect again after a failure, and what the failure was.
    retry: Option<(Mono, Failure)>,
    /// What turns the agent's times into this host's.
    pub offset_ns: i64,
}

/// A wrong key would otherwise look like an outage for the rest of the plan.
pub fn check_access(routes: &[Route], observer: &mut dyn Observer) -> Result<()> {
    let mut remotes: Vec<_> = routes.iter().flatten().collect();
    remotes.sort_by_key(|remote| (&remote.name, remote.port));
    remotes.dedup_by_key(|remote| (&remote.name, remote.port));
    remotes
        .into_iter()
        .try_for_each(|remote| remote.dial().map_or(Ok(()), |line| remote.greet(line, observer).map(drop)))
}

impl<'a> Collector<'a> {
    pub fn new(remote: &'a Remote) -> Self {
        Self { remote, link: None, retry: None, offset_ns: 0 }
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    pub fn ask(&mut self, request: Collect, observer: &mut dyn Observer) -> Answer {
        if let Some((_, why)) = self.retry.as_ref().filter(|(at, _)| now() < *at) {
            return Answer::Unreachable(why.clone());
        }
        let link = self.link.take().map_or_else(|| self.connect(observer), Ok);
        match link.and_then(|link| Ok((self.exchange(&link, request)?, link))) {
            Ok((collected, link)) => {
                self.link = Some(link);
                collected.map_or(Answer::Unknown, Answer::Collected)
            }
            Err(why) => {
                self.retry = Some((now() + RETRY_NS, why.clone()));
                Answer::Unreachable(why)
            }
        }
    }

    fn connect(&self, observer: &mut dyn Observer) -> Result<AgentLink> {
        let (link, _) = self.remote.connect(observer)?;
        link.send(Request::hello(false)).map(|()| link)
    }

    fn exchange(&mut self, link: &AgentLink, request: Collect) -> Result<Option<Box<Collected>>> {
        let (asked_ns, until) = (clock::wall(), now() + LONGEST_REPLY_NS);
        let reply = || {
            link.send(Request::Collect(request.clone()))?;
            while now() < until {
                match link.receive(duration(100 * MILLISECOND))? {
                    Some(Event::Collected(collected)) => return Ok(collected),
                    Some(Event::Aborted(failure)) => return Err(failure),
                    _ => {}
                }
            }
            Err(Failure::of(Error::AgentSilent { waited_s: (LONGEST_REPLY_NS / SECOND) as u64 }))
        };
        let collected = reply().map_err(|why| why.at(&self.remote.name))?;
        if let Some(collected) = &collected {
            // The agent read its clock between the question and the answer. Nothing is corrected that might be right.
            let [earliest, latest] = [asked_ns, clock::wall()].map(|own| own.saturating_sub(collected.now.0));
            self.offset_ns = self.offset_ns.max(earliest).min(latest);
        }
        Ok(collected)
    }
}
