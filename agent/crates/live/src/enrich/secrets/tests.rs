use ktrail_trace::testing::seeded;
use proptest::prelude::*;

use super::*;

/// `line` has `|` between its arguments.
fn masked(line: &str, is_cut: bool) -> (String, u64) {
    let mut args: Vec<_> = line.split('|').map(Name::new).collect();
    let count = mask_arguments(&mut args, is_cut);
    (Vec::from_iter(args.iter().map(Name::unicode)).join("|"), count)
}

/// Each secret is between `<` and `>`.
#[test]
fn secrets_are_masked_and_the_rest_is_kept() {
    let lines = [
        "app|--password=<x>|--verbose",
        "app|--password=<two words; & more>",
        "app|--api-token|<x>|file",
        "app|--password|<-x1y>|--token|--verbose",
        "app|-password|<two words>",
        "psql|postgres://app:<x>@db:5432/shop",
        "app|--url=amqp://app:<p@s/s#>@mq,redis://:<y>@cache",
        "app|app:<x>@tcp(db:3306)/shop",
        "env|AWS_SECRET_ACCESS_KEY=<x>|PGPASSWORD=<y>|DB_PASSWORD_PROD=<z>|STRIPE_KEY=<k>|make",
        "docker|run|--env=MYSQL_PWD=<a b>|-e|TOKEN=<c>|image",
        "java|-Ddb.password=<x>|-DclientSecret=<y>|-jar|app.jar",
        "curl|-H|Authorization: Bearer <x>|-H|X-Api-Key:<y>|-H|Cookie: <a=1; b=2>|-u|me:<z>",
        "curl|https://host/?user=me&access_token=<x>&page=2",
        r#"curl|-d|{"user": "me", "password": "<x \" y>"}"#,
        r#"sh|-c|curl -d "{\"token\":\"<x>\"}" -H 'Authorization: Basic <y>' host"#,
        "sh|-c|PASSWORD=<x> make all; app --token <'a b'> --secret=<\"c d\"> file",
        "bash|-lc|ssh host 'app --password=<x> file'",
        "app|jdbc:sqlserver://db;user=me;Pwd=<x>;encrypt=true",
        "worker --requirepass <x> --port 1",
        "sudo|mysql|-uroot|-p<x>|shop",
        "sshpass|-p|<x>|ssh|-p|22|host",
        "redis-cli|-a|<x>|get|key",
        "redis-cli|AUTH|<x>|config|set|requirepass|<y>",
        "aws|configure|set|aws_secret_access_key|<x>",
        "npm|config|set|//host/:_authToken|<x>",
        "curl|-sSu|me:<x>|-b|sid=<y>|https://host/?key=<z>&X-Amz-Signature=<s>",
        "env|SSHPASS=<x>|GITHUB_PAT=<y>|API_KEYS=<z>|SENTRY_DSN=https://<0123456789abcdef01234567>@host/1",
        "python3|-c|token = '<x>'; login(token)",
        "psql|-c|ALTER USER me PASSWORD '<x>'|postgres://me@corp:<y>@db",
        "mysql|--password=<x>|-e|CREATE USER me IDENTIFIED BY '<y>'",
        "sh|-c|openssl enc -k <x> -in a; zip -P <y> a.zip a; 7z a -p<z> a; smbclient -U me%<s> //h/s",
        "git|clone|https://<ghp_0123456789abcdefghijklmnop>@host/repo",
        "app|-----BEGIN RSA PRIVATE KEY-----<\nMIIE\n>",
    ];
    for line in lines {
        let parts = line.split(['<', '>']).enumerate();
        let expected =
            parts.map(|(index, part)| if index % 2 == 1 { MASK } else { part }).collect();
        let count = line.matches('<').count() as u64;
        assert_eq!(masked(&line.replace(['<', '>'], ""), false), (expected, count));
    }
}

#[test]
fn ordinary_arguments_stay() {
    let lines = [
        "sort|--key=2|-k|3|--key|4|passwords.txt",
        "cc|-c|token.c|-o|token.o|-DMAX_TOKENS=5|-pthread|-fbypass=1",
        "app|--max-tokens|100|--token-file|/run/token|--password-stdin|x|--tokenizer=bpe",
        "psql|--no-password|shop|-p|5432|postgres://app@db:5432/shop",
        "mysql|-p|shop",
        "env|PWD=/src|SSH_AUTH_SOCK=/run/agent|TOKEN_FILE=/run/token|PUBLIC_KEY=abc|make",
        "curl|https://host:8080/users/@me|http://[::1]:80/a@b|-H|Accept: text/plain|-u|me",
        "grep|-r|password|/etc/passwd|token::parse|/run/secret:/secret",
        "git|checkout|0123456789abcdef0123456789abcdef01234567",
        "app|--password=",
        "psql|--password|shop",
        "adduser|--disabled-password|bob",
        "env|SORT_KEY=name|PRIMARY_KEY=id|SSH_KEY=/home/me/id|make",
        "ffmpeg|-pass|1|--debug-pass=Structure|-DUSE_PASSWORD=0|--auth|trust|--max_new_token|10",
        "git|commit|-m|Add Bearer tokens to the API",
        "pip|install|git+ssh://git@host:team/repo@v1",
        "awk|{pass=1; print $1}",
    ];
    for line in lines {
        assert_eq!(masked(line, false), (line.into(), 0));
    }
}

#[test]
fn an_argument_that_is_tried_as_a_path_is_masked_too() {
    let paths = [
        ("/src/postgres:/app:x@db/shop", "/src/postgres:/app:[masked]@db/shop"),
        ("/usr/bin/PGPASSWORD=x", "/usr/bin/PGPASSWORD=[masked]"),
        ("/bin/app --password x", "/bin/app --password [masked]"),
        ("file:a.db?password=x", "file:a.db?password=[masked]"),
        ("/src/ghp_0123456789abcdefghijklmnop", "/src/[masked]"),
        ("/data/day=3/My Documents/token.c", "/data/day=3/My Documents/token.c"),
    ];
    for (path, expected) in paths {
        let mut path = Name::new(path);
        mask_path(&mut path, false);
        assert_eq!(path, Name::new(expected));
    }
}

#[test]
fn a_password_whose_url_is_cut_is_masked() {
    assert_eq!(masked("psql|postgres://app:hunt", true).0, format!("psql|postgres://app:{MASK}"));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn no_line_makes_it_panic(
        line in r#"(--password|token|Cookie|Bearer|curl|-u|-c|://|@tcp\(|[ =:@|;'"\\/a1é]){0,12}"#,
        is_cut: bool,
    ) {
        let (text, count) = masked(&line, is_cut);
        prop_assert_eq!(text.matches(MASK).count() as u64, count);
    }
}
