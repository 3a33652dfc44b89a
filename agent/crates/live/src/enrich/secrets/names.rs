//! Which names, options and shapes of value mean a secret.

use std::ops::Range;

/// A word that ends with one of these names a secret, as `PGPASSWORD` does.
const ENDINGS: [&str; 14] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "requirepass",
    "storepass",
    "keypass",
    "sshpass",
    "masterauth",
    "authtoken",
];
/// These often name one, but only as whole words: `bypass` and `oauth` name none.
const WORDS: [&str; 11] = [
    "pass",
    "passin",
    "passout",
    "pwd",
    "pw",
    "auth",
    "credential",
    "credentials",
    "sig",
    "signature",
    "pat",
];
/// What makes a `key` a secret one.
const KEY_OWNERS: [&str; 14] = [
    "api",
    "access",
    "secret",
    "private",
    "account",
    "license",
    "encryption",
    "master",
    "signing",
    "auth",
    "app",
    "application",
    "client",
    "subscription",
];
/// What makes a variable's `KEY` an ordinary one.
const PLAIN_KEYS: [&str; 7] =
    ["public", "sort", "cache", "primary", "foreign", "partition", "shard"];
/// A name that begins with one of these is a switch or a limit, as `--no-password` is.
const SWITCHES: [&str; 12] = [
    "no", "with", "without", "enable", "disable", "disabled", "ask", "skip", "use", "debug", "max",
    "min",
];
/// A variable whose name ends with one of these says where a secret is, or how it is used.
const DESCRIPTIONS: [&str; 14] = [
    "file", "path", "dir", "sock", "name", "id", "url", "uri", "ttl", "length", "type", "method",
    "mode", "enabled",
];
/// How the tokens of some well-known services begin.
const TOKEN_STARTS: [&str; 14] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "sk_live_",
    "sk-ant-",
    "sk-proj-",
    "hvs.",
    "AIza",
    "eyJ",
];
/// No such token is shorter.
const SHORTEST_TOKEN: usize = 24;

/// The words of `--api-token`, `db.password` or `clientSecret`, in lower case.
fn words(name: &[u8]) -> Vec<String> {
    let parts = name.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase()));
    let words = parts.flat_map(|part| part.split(|byte| !byte.is_ascii_alphabetic()));
    let text = |word| String::from_utf8_lossy(word).to_ascii_lowercase();
    words.filter(|word| !word.is_empty()).map(text).collect()
}

/// How surely a name means a secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
    Certain,
    /// The name has other uses, as in `ffmpeg -pass 1` or `SSH_KEY=/path`.
    Likely,
}

impl Secrecy {
    /// Whether `value` is to be masked under such a name.
    pub fn covers(self, value: &[u8]) -> bool {
        let is_small_number = value.len() <= 3 && value.iter().all(u8::is_ascii_digit);
        let is_path = [&b"/"[..], b"./", b"~/"].iter().any(|start| value.starts_with(start));
        let is_choice = matches!(value, b"true" | b"false" | b"none" | b"trust" | b"md5");
        self == Self::Certain || !(is_small_number || is_path || is_choice)
    }
}

/// Whether an option, a variable or a key with this name holds a secret.
pub fn secrecy(name: &[u8]) -> Option<Secrecy> {
    // `-D` defines a variable for a compiler or the JVM.
    let words = words(name.strip_prefix(b"-D").unwrap_or(name));
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let is_variable = !name.iter().any(u8::is_ascii_lowercase) && !name.starts_with(b"-");
    let names_one =
        |word: &&str| word.ends_with("token") || ENDINGS.iter().any(|end| word.ends_with(end));
    match &words[..] {
        [] => None,
        [first, _, ..] if SWITCHES.contains(first) => None,
        ["pwd"] if is_variable => None,
        [.., last] if names_one(last) => Some(Secrecy::Certain),
        [.., "authorization" | "cookie"] => Some(Secrecy::Certain),
        [.., "secret", "string" | "value"] | [.., "secret", "key", "base"] => {
            Some(Secrecy::Certain)
        }
        [.., "secret", "access", "key"] => Some(Secrecy::Certain),
        [.., last] if WORDS.contains(last) => Some(Secrecy::Likely),
        [.., owner, "key" | "keys"] => {
            let is_secret =
                KEY_OWNERS.contains(owner) || is_variable && !PLAIN_KEYS.contains(owner);
            is_secret.then_some(Secrecy::Likely)
        }
        [others @ .., last] => {
            let is_secret =
                is_variable && others.iter().any(names_one) && !DESCRIPTIONS.contains(last);
            is_secret.then_some(Secrecy::Likely)
        }
    }
}

/// Whether an HTTP header with this name holds a secret.
pub fn is_header(name: &[u8]) -> bool {
    let words = words(name);
    matches!(words.last().map(String::as_str), Some("authorization" | "cookie"))
        || words.first().is_some_and(|first| first == "x" || first == "private")
            && secrecy(name).is_some()
}

/// Whether a value is a token by its shape alone.
pub fn is_token(value: &[u8]) -> bool {
    value.len() >= SHORTEST_TOKEN
        && TOKEN_STARTS.iter().any(|start| value.starts_with(start.as_bytes()))
}

/// An option or a command word that takes a secret.
#[derive(Clone, Copy)]
pub struct Flag {
    name: &'static str,
    /// Otherwise the value is always attached, as in MySQL's `-pVALUE`.
    pub takes_next_word: bool,
    /// What lies between a user and the secret, in a value that has both.
    separator: Option<u8>,
    secrecy: Secrecy,
}

impl Flag {
    /// Any option whose own name says that it takes one.
    pub const fn named(secrecy: Secrecy) -> Self {
        Self { name: "", takes_next_word: true, separator: None, secrecy }
    }

    const fn new(name: &'static str) -> Self {
        Self { name, ..Self::named(Secrecy::Certain) }
    }

    const fn attached(name: &'static str) -> Self {
        Self { takes_next_word: false, ..Self::new(name) }
    }

    const fn after_user(name: &'static str, separator: u8) -> Self {
        Self { separator: Some(separator), ..Self::new(name) }
    }

    /// If `word` is this option, the value that is attached to it, which may be empty.
    pub fn value_in(self, word: &[u8]) -> Option<&[u8]> {
        match (self.name.as_bytes(), word) {
            ([b'-', letter], [b'-', first, value @ ..]) if first == letter => Some(value),
            // It ends a cluster, as in `curl -sSu`.
            ([b'-', letter], [b'-', others @ .., last])
                if last == letter && self.separator.is_some() =>
            {
                others.iter().all(u8::is_ascii_alphabetic).then_some(&[])
            }
            (name, _) if word.eq_ignore_ascii_case(name) && name.len() > 2 => Some(&[]),
            (name, _) => word.strip_prefix(name)?.strip_prefix(b"="),
        }
    }

    /// The secret part of its value, which is `text[value]`.
    pub fn secret_in(self, text: &[u8], value: Range<usize>) -> Option<Range<usize>> {
        let bytes = &text[value.clone()];
        let start = match self.separator {
            Some(separator) => bytes.iter().position(|&byte| byte == separator)? + 1,
            None => 0,
        };
        self.secrecy.covers(bytes).then_some(value.start + start..value.end)
    }
}

/// If `word` names a program whose options for secrets have no telling names, those options.
pub fn program_flags(word: &[u8]) -> Option<&'static [Flag]> {
    const CURL: &[Flag] = &[
        Flag::after_user("-u", b':'),
        Flag::after_user("-U", b':'),
        Flag::after_user("--user", b':'),
        Flag::after_user("--proxy-user", b':'),
        Flag::after_user("-b", b'='),
        Flag::new("--oauth2-bearer"),
    ];
    Some(match word.rsplit(|&byte| byte == b'/').next()? {
        b"mysql" | b"mysqldump" | b"mysqladmin" | b"mariadb" | b"mariadb-dump" => {
            const { &[Flag::attached("-p"), Flag::attached("--password")] }
        }
        b"psql" | b"pg_dump" | b"pg_restore" => const { &[Flag::attached("--password")] },
        b"curl" => CURL,
        b"redis-cli" | b"redis-benchmark" | b"valkey-cli" => {
            const { &[Flag::new("-a"), Flag::new("auth")] }
        }
        b"sshpass" | b"mongo" | b"mongosh" | b"mongodump" | b"login" => {
            const { &[Flag::new("-p")] }
        }
        b"ldapsearch" | b"ldapadd" | b"ldapmodify" => const { &[Flag::new("-w")] },
        b"sqlcmd" | b"ipmitool" | b"mosquitto_pub" | b"mosquitto_sub" | b"zip" | b"unzip" => {
            const { &[Flag::new("-P")] }
        }
        b"7z" | b"7za" | b"rar" | b"unrar" => const { &[Flag::attached("-p")] },
        b"enc" => const { &[Flag::new("-k"), Flag::new("-K")] },
        b"ssh-keygen" => const { &[Flag::new("-N"), Flag::new("-P")] },
        b"smbclient" => const { &[Flag::after_user("-U", b'%')] },
        // The program that `sshpass` runs has its own `-p`, for a port.
        b"ssh" | b"scp" | b"rsync" => &[],
        _ => return None,
    })
}
