//! The rules of `--trigger`.

use std::{net::SocketAddr, str::FromStr};

use ktrail_trace::{Bare, Name, Syscall, SyscallSet, Traits, parse_duration};

#[derive(Clone, Debug)]
pub struct Rule {
    pub text: String,
    pub wait: Wait,
    /// A wait that is longer breaks the rule.
    pub limit_ns: u64,
}

#[derive(Clone, Debug)]
pub enum Wait {
    RunQueue,
    Syscall(Calls),
    Lock,
    Deadlock,
    /// A request that is served, on any address or on this address or port.
    Request(Option<String>),
}

/// Whether `address` is the one that a rule names, or has the port that it names.
pub fn is_named_address(named: &str, address: &Name) -> bool {
    let address = address.unicode();
    address == named || address.rsplit_once(':').is_some_and(|(_, port)| port == named)
}

#[derive(Clone, Debug)]
pub struct Calls {
    /// None for all.
    pub set: Option<SyscallSet>,
    /// Those that are given by name, and not through a class.
    named: Vec<Syscall>,
}

/// Whether a thread that has nothing to do may rest in this call.
pub fn may_idle_in(syscall: Syscall) -> bool {
    syscall.has(Traits::AWAITS_WORK | Traits::SLEEPS | Traits::READS | Traits::SPLICES)
}

impl Calls {
    fn parse(list: Option<&str>) -> Result<Self, String> {
        let is_named = |call: &Syscall| {
            list.unwrap_or_default().split(',').any(|word| call.name().eq_ignore_ascii_case(word))
        };
        Ok(Self {
            set: list.map(str::parse).transpose()?,
            named: Syscall::all_named().filter(is_named).collect(),
        })
    }

    pub fn contains(&self, syscall: Syscall) -> bool {
        self.named.contains(&syscall)
            || !may_idle_in(syscall) && self.set.as_ref().is_none_or(|set| set.contains(syscall))
    }
}

/// Gives a port or an address the form that a trace has it in.
fn parse_address(text: String) -> Result<String, String> {
    let port = || Some(text.parse::<u16>().ok()?.to_string());
    let address = || Some(text.parse::<SocketAddr>().ok()?.to_string());
    let path = || text.starts_with(['/', '@']).then(|| text.clone());
    let hint = "give a port, IP:PORT or a socket's absolute path, as in 'request:8080>100ms'";
    port().or_else(address).or_else(path).ok_or_else(|| hint.into())
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "a rule is 'runq>20ms', 'syscall:NAME>500ms', 'lock>100ms', \
                             'request>100ms' or 'deadlock'; quote it, or the shell takes the > for itself";
        if text.matches('>').count() > 1 || text.contains(",deadlock") {
            return Err("give each rule a --trigger of its own".into());
        }
        let typed_limit = text.split_once('>').map_or("", |(_, limit)| limit.trim());
        let text: String = text.split_whitespace().collect();
        if text.eq_ignore_ascii_case("deadlock") {
            return Ok(Self { text, wait: Wait::Deadlock, limit_ns: 0 });
        }
        let (subject, _) = text.split_once('>').ok_or(FORMS)?;
        // The path of a Unix socket keeps its case.
        let address =
            subject.split_once(':').map(|(_, address)| address.trim_start_matches(':').to_owned());
        let subject = subject.to_ascii_lowercase();
        let wait = match subject
            .split_once(':')
            .map_or((&*subject, None), |(kind, list)| (kind, Some(list)))
        {
            ("runq", None) => Wait::RunQueue,
            ("lock", None) => Wait::Lock,
            ("request", None) => Wait::Request(None),
            ("request", Some(_)) => {
                Wait::Request(Some(parse_address(address.unwrap_or_default())?))
            }
            ("syscall", list) => Wait::Syscall(Calls::parse(list)?),
            _ => return Err(FORMS.into()),
        };
        let limit = typed_limit.strip_prefix('=').unwrap_or(typed_limit);
        let ns = Some(parse_duration(limit, Bare::Refused)?.as_nanos() as u64).filter(|&ns| ns > 0);
        let is_inclusive = limit != typed_limit;
        let limit_ns =
            ns.ok_or("a threshold is above zero, such as 20ms")? - u64::from(is_inclusive);
        Ok(Self { text, wait, limit_ns })
    }
}
