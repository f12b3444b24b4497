//! Has the two agents trace the routes of several ports.

use wirepace_core::Result;
use wirepace_core::findings::{ErrorCode, Note};
use wirepace_core::trial::{PortRoute, RouteQuery};
use wirepace_datapath::random;

use super::agents::Agents;
use super::links::End;
use super::observer::{Observer, Undisturbed};
use crate::control::message::{Event, Request};

pub fn trace(agents: &mut Agents, query: &RouteQuery, observer: &mut dyn Observer) -> Result<Vec<PortRoute>> {
    observer.note(Note::TracingRoutes { ports: query.ports }.into());
    let tickets = (0..query.ports).map(|_| random()).collect::<Result<_>>()?;
    agents.send_both(Request::TraceRoutes { query: *query, tickets })?;
    let reached =
        agents.reply(End::Far, observer, |event| if let Event::Reached(all) = event { Some(all) } else { None })?;
    agents.send(End::Near, Request::Confirm)?;
    let ports =
        agents.reply(End::Near, observer, |event| if let Event::CalledFrom(all) = event { Some(all) } else { None })?;
    let tracer = End::sending(query.direction);
    let pick_routes = |event| if let Event::Routes(all) = event { Some(all) } else { None };
    let routes = match agents.reply(tracer, observer, pick_routes) {
        // The tracer then gives the hops that have answered so far.
        Err(why) if why.is(ErrorCode::Interrupted) => {
            agents.send(tracer, Request::Confirm)?;
            agents.reply(tracer, &mut Undisturbed, pick_routes)?
        }
        routes => routes?,
    };
    agents.send(tracer.other(), Request::Confirm)?;
    agents.reply(tracer.other(), &mut Undisturbed, |event| matches!(event, Event::Done).then_some(()))?;
    let route = |((local_port, reach), hops)| PortRoute { local_port, reach, hops };
    Ok(ports.into_iter().zip(reached).zip(routes).map(route).collect())
}
