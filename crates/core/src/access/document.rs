//! Reads a policy document, in its plain spelling or in AWS's, and finds every fault in it.

use formwork_api::iam::{Issue, IssueCode};
use serde_json::{Map, Value};

use super::{
    Action,
    policy::{CLUSTER, INFRA_ENV, matches},
};
use crate::{
    model::{Policy, Statement},
    value::{did_you_mean, pasted, quoted},
};

const MOST_STATEMENTS: usize = 100;
const MOST_PATTERNS: usize = 200;
const LONGEST_PATTERN: usize = 128;

/// What a policy is attached to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Token,
    Cluster,
}

struct Reader {
    holder: Holder,
    statement: i64,
    issues: Vec<Issue>,
}

impl Policy {
    pub fn parse(document: &Value, holder: Holder) -> Result<Self, Vec<Issue>> {
        let mut reader = Reader { holder, statement: -1, issues: Vec::new() };
        let mut statements = Vec::new();
        for (index, statement) in (0..).zip(reader.statements(document)) {
            reader.statement = index;
            statements.extend(reader.statement(statement));
        }
        if reader.issues.is_empty() { Ok(Self { statements }) } else { Err(reader.issues) }
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl Reader {
    fn note(&mut self, code: IssueCode, action: Option<&str>, message: String) {
        self.issues.push(Issue { code, statement: self.statement, action: action.map(Into::into), message });
    }

    fn invalid(&mut self, message: impl Into<String>) {
        self.note(IssueCode::InvalidDocument, None, message.into());
    }

    /// The value of each of `keys`, which may be written in any case and in the singular. `labels` mean nothing.
    fn fields<'a, const N: usize>(
        &mut self,
        object: &'a Map<String, Value>,
        keys: [&str; N],
        labels: &[&str],
    ) -> [Option<&'a Value>; N] {
        let mut found = [None; N];
        for (typed, value) in object.iter().take(MOST_PATTERNS) {
            let is = |key: &&str| [key, key.trim_end_matches('s')].iter().any(|it| it.eq_ignore_ascii_case(typed));
            match keys.iter().position(is) {
                Some(index) if found[index].is_none() => found[index] = Some(value),
                Some(index) => self.invalid(format!("{} is given twice", keys[index])),
                None if labels.iter().any(is) => {}
                None => {
                    let known = keys.join(", ");
                    let hint = did_you_mean(typed, keys);
                    self.invalid(format!("{} is not supported: the keys here are {known}{hint}", quoted(typed)));
                }
            }
        }
        found
    }

    fn statements<'a>(&mut self, document: &'a Value) -> &'a [Value] {
        let given = document.as_object().and_then(|object| self.fields(object, ["statements"], &["version", "id"])[0]);
        match given.filter(|it| it.is_array() || it.is_object()).map(one_or_many) {
            Some(statements) if statements.len() <= MOST_STATEMENTS => return statements,
            Some(_) => self.invalid(format!("a policy may have {MOST_STATEMENTS} statements at most")),
            None => self.invalid("a policy is an object with a list of statements"),
        }
        &[]
    }

    fn patterns(&mut self, key: &str, value: Option<&Value>) -> Vec<String> {
        let read = |item: &Value| {
            item.as_str().map(pasted).filter(|text| (1..=LONGEST_PATTERN).contains(&text.len())).map(str::to_owned)
        };
        let items = value.map(one_or_many).filter(|items| (1..=MOST_PATTERNS).contains(&items.len()));
        items.and_then(|items| items.iter().map(read).collect()).unwrap_or_else(|| {
            let missing = if value.is_none() { "is required, and " } else { "" };
            self.invalid(format!(
                "{key} {missing}must be a list of 1 to {MOST_PATTERNS} names, of {LONGEST_PATTERN} bytes at most"
            ));
            Vec::new()
        })
    }

    fn statement(&mut self, statement: &Value) -> Option<Statement> {
        let Some(object) = statement.as_object() else {
            self.invalid("a statement is an object with an effect and actions");
            return None;
        };
        let [effect, actions, resources, principals] =
            self.fields(object, ["effect", "actions", "resources", "principals"], &["sid"]);
        let effect = effect.and_then(|effect| effect.as_str()?.parse().ok());
        if effect.is_none() {
            self.invalid("effect must be allow or deny");
        }
        let actions = self.patterns("actions", actions);
        actions.iter().for_each(|pattern| self.check_action(pattern));
        let resources = resources.map(|given| self.patterns("resources", Some(given))).unwrap_or_default();
        let is_sound = |it: &&String| {
            *it == "*"
                || [CLUSTER, INFRA_ENV].iter().any(|kind| it.strip_prefix(kind).is_some_and(|name| !name.is_empty()))
        };
        for wrong in resources.iter().filter(|it| !is_sound(it)) {
            self.invalid(format!("{} is not a resource: write {CLUSTER}NAME, {INFRA_ENV}NAME or *", quoted(wrong)));
        }
        let principals = match (self.holder, principals) {
            (Holder::Cluster, given) => self.patterns("principals", given.map(|it| it.get("AWS").unwrap_or(it))),
            (Holder::Token, None) => Vec::new(),
            (Holder::Token, Some(_)) => {
                self.invalid("only a cluster's policy names principals; this one applies to the tokens that have it");
                Vec::new()
            }
        };
        Some(Statement { effect: effect?, actions, resources, principals })
    }

    fn check_action(&mut self, pattern: &str) {
        let mut named = Action::ALL.iter().filter(|action| matches(pattern, action.as_str())).peekable();
        if named.peek().is_none() {
            let hint = did_you_mean(pattern, Action::ALL.iter().map(|action| action.as_str()));
            self.note(IssueCode::UnknownAction, Some(pattern), format!("there is no action {}{hint}", quoted(pattern)));
        } else if self.holder == Holder::Cluster && !named.any(|action| action.fits_a_cluster()) {
            let message = format!("{pattern} concerns the whole server, so a cluster's policy cannot name it");
            self.note(IssueCode::ActionNotApplicable, Some(pattern), message);
        }
    }
}
