//! One object's explanation, and how explanations are printed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use outrigger_core::{engine::Reason, roles::Role, views::Ref};
use serde::Serialize;

use super::{
    advice::{self, Actor, Advice},
    facts::{Facts, Failure},
    rehearsal::{Verdict, Verdicts},
};
use crate::{
    logs::one_line,
    tools::{
        leadership::Leadership,
        terminal::{BAD, BOLD, DOUBTFUL, GOOD, PLAIN, age, paint, table},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    kind: &'static str,
    namespace: Option<String>,
    name: String,
    driver: String,
    asked: String,
    stands: String,
    pub since: Timestamp,
    /// The role whose plan this comes from, and what that waits for, as the metrics name them.
    role: Option<&'static str>,
    reason: Option<&'static str>,
    next: Advice,
    last_error: Option<Failure>,
    /// What else is stuck of the same volume.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<Explanation>,
}

impl Explanation {
    pub fn of(
        facts: &Facts,
        all: &BTreeMap<Ref, Facts>,
        verdicts: &Verdicts,
        leases: &[Leadership],
        is_partial: bool,
    ) -> Self {
        let subject = &facts.subject;
        let own = verdict_on(facts, verdicts);
        let content = facts.content.as_ref().and_then(|content| all.get(content));
        let is_with_content =
            own.is_none_or(|(_, _, verdict)| matches!(verdict.wait, None | Some(Reason::Content)));
        let verdict = content
            .filter(|_| is_with_content)
            .and_then(|content| verdict_on(content, verdicts))
            .or(own);
        let next = match verdict {
            Some((facts, role, verdict)) => advice::of_verdict(role, verdict, facts, leases),
            None if facts.is_done => advice::settled(),
            None if is_partial => advice::blind(),
            None => advice::of_hold(facts.hold.as_ref()),
        };
        let failures =
            facts.failures.iter().chain(content.iter().flat_map(|content| &content.failures));
        let last_error = failures.rev().max_by_key(|failure| failure.time);
        Self {
            kind: subject.kind.resource().kind,
            namespace: subject.key.namespace().map(Into::into),
            name: subject.key.name().into(),
            driver: facts.driver.clone(),
            asked: facts.asked.clone(),
            stands: facts.stands.clone(),
            since: facts.since,
            role: verdict.map(|(_, role, _)| role.into()),
            reason: verdict.and_then(|(.., verdict)| verdict.wait).map(Into::into),
            last_error: last_error.filter(|_| next.actor != Actor::Nobody).cloned(),
            next,
            related: Vec::new(),
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.next.actor != Actor::Nobody
    }

    fn title(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }

    pub fn render(&self) -> String {
        let Advice { actor, why, todo } = &self.next;
        let place = self.namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        let state = match self.is_stuck() {
            true => paint(DOUBTFUL, &format!("has waited {}", age(self.since))),
            false => paint(GOOD, "is settled"),
        };
        let error = self
            .last_error
            .as_ref()
            .map(|error| format!("{} ({} ago)", error.message, age(error.time)));
        let rows = [
            ("Driver", PLAIN, self.driver.clone()),
            ("Asked for", PLAIN, self.asked.clone()),
            ("Stands at", PLAIN, self.stands.clone()),
            ("Next to act", BOLD, format!("{actor}: {why}")),
            ("Last error", BAD, error.unwrap_or_default()),
            ("What to do", PLAIN, todo.clone()),
        ];
        let rows = rows.into_iter().filter(|(.., text)| !text.is_empty());
        let rows: Vec<_> = rows
            .map(|(label, style, text)| [(PLAIN, format!("  {label}")), (style, text)])
            .collect();
        let own = format!("{} {state}\n{}", paint(BOLD, &(self.title() + &place)), table(&rows));
        self.related.iter().fold(own, |text, related| text + "\n" + &related.render())
    }
}

/// A role that waits counts before one that only has writes to make. On an object that is done,
/// those are housekeeping, which differs between controllers.
fn verdict_on<'a>(
    facts: &'a Facts,
    verdicts: &'a Verdicts,
) -> Option<(&'a Facts, Role, &'a Verdict)> {
    let roles = verdicts.get(&facts.subject)?.iter();
    let roles = roles.filter(|(_, verdict)| verdict.wait.is_some() || !facts.is_done);
    let (role, verdict) =
        roles.max_by_key(|(_, verdict)| (!verdict.calls.is_empty(), verdict.wait.is_some()))?;
    Some((facts, *role, verdict))
}

pub fn list(stuck: &[Explanation], namespace: Option<&str>) -> String {
    if stuck.is_empty() {
        let place = namespace.map(|name| format!(" in {name}; -A looks in every namespace"));
        return paint(PLAIN, &format!("Nothing is stuck{}.", place.unwrap_or_default())) + "\n";
    }
    let head = ["NAMESPACE", "NAME", "WAITED", "NEXT", "WHY"].map(|title| (BOLD, title.into()));
    let rows = stuck.iter().map(|found| {
        let Advice { actor, why, .. } = &found.next;
        let namespace = found.namespace.clone().unwrap_or_default();
        [namespace, found.title(), age(found.since), actor.to_string(), why.clone()]
            .map(|text| (PLAIN, text))
    });
    table(&[head].into_iter().chain(rows).collect::<Vec<_>>())
}

/// JSON itself leaves DEL and the C1 controls as they are.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let text = serde_json::to_string_pretty(value)?;
    Ok(text.lines().map(|line| one_line(line).into_owned() + "\n").collect())
}
