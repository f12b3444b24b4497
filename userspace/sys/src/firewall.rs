//! Whether the host's nftables ruleset, which also holds the rules of `iptables-nft`, can drop its own UDP packets.

use std::collections::BTreeMap;
use std::io;

use netlink_sys::protocols::NETLINK_NETFILTER;

use crate::link::Link;
use crate::netlink::{self, Attributes};

// From `linux/netfilter/nf_tables.h`.
const NFGENMSG_BYTES: usize = 4;
const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_DEV: u16 = 3;
const NFTA_HOOK_DEVS: u16 = 4;
const NFTA_RULE_TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFTA_DATA_VALUE: u16 = 1;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
const NFTA_VERDICT_CHAIN: u16 = 2;
const NFTA_META_KEY: u16 = 2;
const NFTA_CMP_OP: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFTA_LOOKUP_DREG: u16 = 3;
const NFTA_TARGET_NAME: u16 = 1;
const NF_INET_INGRESS: i32 = 5;
const NF_NETDEV_EGRESS: i32 = 1;

/// The UDP packets that the host's programs send or receive by one interface.
#[derive(Clone, Copy)]
pub struct Traffic<'a> {
    pub interface: &'a Link,
    pub is_outgoing: bool,
    pub is_ipv6: bool,
}

/// A chain's family, table and name.
type ChainName<'a> = (i32, &'a str, &'a str);

/// What a rule can do to a UDP packet, beside letting it pass.
enum Action<'a> {
    Drop,
    Jump(&'a str),
}

fn dump(message: i32) -> io::Result<Vec<Vec<u8>>> {
    netlink::dump(NETLINK_NETFILTER, (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16, &[0; NFGENMSG_BYTES])
}

/// A message's family and attributes.
fn split(message: &[u8]) -> (i32, Attributes<'_>) {
    (message.first().copied().unwrap_or(0).into(), Attributes(message).skip(NFGENMSG_BYTES))
}

impl Traffic<'_> {
    fn passes(self, family: i32, hook: Attributes<'_>) -> bool {
        let Some(number) = hook.get(NFTA_HOOK_HOOKNUM).big_endian_i32() else { return false };
        let mut devices = hook.get(NFTA_HOOK_DEVS).iter().map(|(_, name)| name).chain([hook.get(NFTA_HOOK_DEV)]);
        let is_on_interface = devices.any(|name| name.text() == self.interface.name);
        let own_family = if self.is_ipv6 { libc::NFPROTO_IPV6 } else { libc::NFPROTO_IPV4 };
        if family == libc::NFPROTO_NETDEV {
            return is_on_interface && (number == NF_NETDEV_EGRESS) == self.is_outgoing;
        }
        [own_family, libc::NFPROTO_INET].contains(&family)
            && match number {
                libc::NF_INET_LOCAL_OUT | libc::NF_INET_POST_ROUTING => self.is_outgoing,
                libc::NF_INET_PRE_ROUTING | libc::NF_INET_LOCAL_IN => !self.is_outgoing,
                NF_INET_INGRESS => !self.is_outgoing && is_on_interface,
                _ => false,
            }
    }
}

/// `None` for a rule that only accepts, counts or rewrites, and for one that is for another protocol.
fn action(expressions: Attributes<'_>) -> Option<Action<'_>> {
    let mut has_loaded_protocol = false;
    for (_, expression) in expressions.iter() {
        let (name, data) = (expression.get(NFTA_EXPR_NAME).text(), expression.get(NFTA_EXPR_DATA));
        let number = |attribute| data.get(attribute).big_endian_i32();
        let is_udp = || data.get(NFTA_CMP_DATA).get(NFTA_DATA_VALUE).0 == [libc::IPPROTO_UDP as u8];
        match name {
            "cmp" if has_loaded_protocol && number(NFTA_CMP_OP) == Some(libc::NFT_CMP_EQ) && !is_udp() => return None,
            "immediate" => {
                let verdict = data.get(NFTA_IMMEDIATE_DATA).get(NFTA_DATA_VERDICT);
                match verdict.get(NFTA_VERDICT_CODE).big_endian_i32() {
                    Some(libc::NF_DROP) => return Some(Action::Drop),
                    Some(libc::NFT_JUMP | libc::NFT_GOTO) => {
                        return Some(Action::Jump(verdict.get(NFTA_VERDICT_CHAIN).text()));
                    }
                    _ => {}
                }
            }
            "reject" | "queue" => return Some(Action::Drop),
            // A verdict map's elements aren't read, so it is taken to drop.
            "lookup" if number(NFTA_LOOKUP_DREG) == Some(libc::NFT_REG_VERDICT) => return Some(Action::Drop),
            "target" if ["REJECT", "NFQUEUE"].contains(&data.get(NFTA_TARGET_NAME).text()) => {
                return Some(Action::Drop);
            }
            _ => {}
        }
        has_loaded_protocol = name == "meta" && number(NFTA_META_KEY) == Some(libc::NFT_META_L4PROTO);
    }
    None
}

/// The table and the name of a chain that the traffic passes, and whose policy or rules can drop it. It needs
/// `CAP_NET_ADMIN`.
pub fn dropping_chain(traffic: Traffic<'_>) -> io::Result<Option<(String, String)>> {
    let chains = dump(libc::NFT_MSG_GETCHAIN)?;
    let mut reached: Vec<ChainName<'_>> = Vec::new();
    for (family, chain) in chains.iter().map(|message| split(message)) {
        if traffic.passes(family, chain.get(NFTA_CHAIN_HOOK)) {
            let (table, name) = (chain.get(NFTA_CHAIN_TABLE).text(), chain.get(NFTA_CHAIN_NAME).text());
            if chain.get(NFTA_CHAIN_POLICY).big_endian_i32() == Some(libc::NF_DROP) {
                return Ok(Some((table.into(), name.into())));
            }
            reached.push((family, table, name));
        }
    }
    if reached.is_empty() {
        return Ok(None);
    }

    let rules = dump(libc::NFT_MSG_GETRULE)?;
    let mut actions = BTreeMap::<ChainName<'_>, Vec<Action<'_>>>::new();
    for (family, rule) in rules.iter().map(|message| split(message)) {
        let chain = (family, rule.get(NFTA_RULE_TABLE).text(), rule.get(NFTA_RULE_CHAIN).text());
        actions.entry(chain).or_default().extend(action(rule.get(NFTA_RULE_EXPRESSIONS)));
    }
    while let Some(chain @ (family, table, name)) = reached.pop() {
        for action in actions.remove(&chain).unwrap_or_default() {
            match action {
                Action::Drop => return Ok(Some((table.into(), name.into()))),
                Action::Jump(target) => reached.push((family, table, target)),
            }
        }
    }
    Ok(None)
}
