//! Which names, options and shapes of value mean a secret.

use std::ops::Range;

/// A word that ends with one of these names a secret, as `PGPASSWORD` does.
const ENDINGS: [&str; 13] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "requirepass",
    "storepass",
    "keypass",
    "masterauth",
];
/// These do so only as whole words: `bypass` and `oauth` name none.
const WORDS: [&str; 9] =
    ["pass", "passin", "passout", "pwd", "pw", "auth", "credential", "credentials", "sig"];
/// What makes a `key` a secret one, unlike that of `sort --key`.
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

/// Whether an option, a variable or a key with this name holds a secret.
pub fn is_secret(name: &[u8]) -> bool {
    let words = words(name);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let is_variable = !name.iter().any(u8::is_ascii_lowercase) && !name.starts_with(b"-");
    let names_one = |word: &&str| ENDINGS.iter().any(|ending| word.ends_with(ending));
    match &words[..] {
        [] | ["no" | "with" | "without" | "enable" | "disable" | "ask" | "skip", ..] => false,
        ["pwd"] => !is_variable,
        [.., last] if names_one(last) || WORDS.contains(last) => true,
        [.., owner, "key"] => KEY_OWNERS.contains(owner) || is_variable && *owner != "public",
        [.., "secret", "string" | "value"] | [.., "secret", "key", "base"] => true,
        [others @ .., last] => {
            is_variable && others.iter().any(names_one) && !DESCRIPTIONS.contains(last)
        }
    }
}

/// Whether an HTTP header with this name holds a secret.
pub fn is_header(name: &[u8]) -> bool {
    let words = words(name);
    matches!(words.last().map(String::as_str), Some("authorization" | "cookie"))
        || words.first().is_some_and(|first| first == "x" || first == "private") && is_secret(name)
}

/// Whether a value is a token by its shape alone.
pub fn is_token(value: &[u8]) -> bool {
    value.len() >= SHORTEST_TOKEN
        && TOKEN_STARTS.iter().any(|start| value.starts_with(start.as_bytes()))
}

/// An option that takes a secret.
#[derive(Clone, Copy)]
pub struct Flag {
    pub name: &'static str,
    /// Otherwise the value is always attached, as in MySQL's `-pVALUE`.
    pub takes_next_word: bool,
    /// The value is `user:password`.
    has_user: bool,
}

impl Flag {
    /// Any option whose own name says that it takes one.
    pub const LONG: Self = Self::new("");

    const fn new(name: &'static str) -> Self {
        Self { name, takes_next_word: true, has_user: false }
    }

    const fn with_user(name: &'static str) -> Self {
        Self { has_user: true, ..Self::new(name) }
    }

    /// The secret part of its value, which is `text[value]`.
    pub fn secret_in(self, text: &[u8], value: Range<usize>) -> Option<Range<usize>> {
        if !self.has_user {
            return Some(value);
        }
        let colon = text[value.clone()].iter().position(|&byte| byte == b':')?;
        Some(value.start + colon + 1..value.end)
    }
}

/// If `word` names a program whose options for secrets have no telling names, those options.
pub fn program_flags(word: &[u8]) -> Option<&'static [Flag]> {
    const MYSQL: &[Flag] = &[Flag { takes_next_word: false, ..Flag::new("-p") }];
    const CURL: &[Flag] = &[
        Flag::with_user("-u"),
        Flag::with_user("-U"),
        Flag::with_user("--user"),
        Flag::with_user("--proxy-user"),
        Flag::new("--oauth2-bearer"),
    ];
    Some(match word.rsplit(|&byte| byte == b'/').next()? {
        b"mysql" | b"mysqldump" | b"mysqladmin" | b"mariadb" | b"mariadb-dump" => MYSQL,
        b"curl" => CURL,
        b"redis-cli" | b"redis-benchmark" | b"valkey-cli" => const { &[Flag::new("-a")] },
        b"sshpass" | b"mongo" | b"mongosh" | b"mongodump" | b"login" => {
            const { &[Flag::new("-p")] }
        }
        b"ldapsearch" | b"ldapadd" | b"ldapmodify" => const { &[Flag::new("-w")] },
        b"sqlcmd" | b"ipmitool" | b"mosquitto_pub" | b"mosquitto_sub" => {
            const { &[Flag::new("-P")] }
        }
        // The program that `sshpass` runs has its own `-p`, for a port.
        b"ssh" | b"scp" | b"rsync" => &[],
        _ => return None,
    })
}
