//! The commands that users paste into a new host's shell.

use formwork_api::admin::{Enrolment, Program};
use url::{Host, Url};

/// The words that follow `formwork agent`.
pub fn agent_flags(enrolment: &Enrolment) -> Vec<String> {
    let Enrolment { url, infra_env_id, token, ca_pin } = enrolment.clone();
    let flags = [
        ("--url", Some(url)),
        ("--infra-env", Some(infra_env_id.to_string())),
        ("--token", token),
        ("--ca-pin", ca_pin),
    ];
    flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten().collect()
}

/// Makes a host's agent a service, and starts it.
pub fn agent(program: Option<&Program>, enrolment: &Enrolment) -> String {
    let flags = agent_flags(enrolment);
    command(program, ["agent", "install"].into_iter().chain(flags.iter().map(String::as_str)))
}

/// Runs `formwork` with these words, after fetching `program` if there is one.
///
/// curl cannot pin a CA, so it verifies nothing and is sent no secret: the checksum vouches for what it fetched, and
/// until that has been checked the file is not executable.
pub fn command<'a>(program: Option<&Program>, words: impl IntoIterator<Item = &'a str>) -> String {
    let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    let run = words.into_iter().fold("formwork".to_owned(), |line, word| format!("{line} {}", quote(word)));
    let Some(Program { url, sha256, .. }) = program else { return run };
    let url = quote(url);
    let listed = quote(&format!("{sha256}  formwork.new"));
    format!(
        "(cd /usr/local/bin && curl -fsSkg {url} -o formwork.new && echo {listed} | sha256sum -c --quiet \
         && chmod 755 formwork.new && mv formwork.new formwork && ./{run})"
    )
}

/// Whether no other machine could use this address.
pub fn is_loopback(url: &str) -> bool {
    match Url::parse(url).as_ref().map(Url::host) {
        Ok(Some(Host::Ipv4(address))) => address.is_loopback(),
        Ok(Some(Host::Ipv6(address))) => address.is_loopback(),
        Ok(Some(Host::Domain(name))) => name == "localhost",
        _ => false,
    }
}
