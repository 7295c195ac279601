//! The names that roles make from a class's templates and from UIDs.

use crate::{csi::Parameters, views::Key};

/// Class parameters with this prefix are for us, and never reach the driver.
pub const RESERVED: &str = "csi.storage.k8s.io/";

/// The parameters that reach the driver. The error is a reserved key whose rest is not known.
pub fn unreserved(
    parameters: &Parameters,
    is_known: impl Fn(&str) -> bool,
) -> Result<Parameters, &str> {
    let passed = parameters.iter().filter_map(|(key, value)| match key.strip_prefix(RESERVED) {
        None => Some(Ok((key.clone(), value.clone()))),
        Some(rest) => (!is_known(rest)).then_some(Err(&**key)),
    });
    passed.collect()
}

/// The name that makes a create idempotent. With a `length`, the UID loses its dashes and is cut.
pub fn unique_name(prefix: &str, uid: &str, length: Option<usize>) -> String {
    let cut =
        length.map(|length| uid.chars().filter(|c| *c != '-').take(length).collect::<String>());
    format!("{prefix}-{}", cut.as_deref().unwrap_or(uid))
}

/// The values of the tokens in a Secret's templates.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    pub anywhere: &'a [(&'a str, &'a str)],
    /// Those that a user chooses, who must never choose the namespace.
    pub in_name: &'a dyn Fn(&str) -> Option<String>,
}

impl Tokens<'_> {
    /// The Secret that `csi.storage.k8s.io/<purpose>-secret-name` and `-namespace` point at.
    pub fn secret(self, parameters: &Parameters, purpose: &str) -> Result<Option<Key>, String> {
        let keys = ["name", "namespace"].map(|part| format!("{RESERVED}{purpose}-secret-{part}"));
        self.secret_under(parameters, keys)
    }

    /// The same for any pair of keys, of the name and of the namespace.
    pub fn secret_under(
        self,
        parameters: &Parameters,
        [name_key, namespace_key]: [String; 2],
    ) -> Result<Option<Key>, String> {
        let (name, namespace) = match (parameters.get(&name_key), parameters.get(&namespace_key)) {
            (None, None) => return Ok(None),
            (Some(name), Some(namespace)) => (name, namespace),
            _ => return Err(format!("the parameters {name_key} and {namespace_key} go together")),
        };
        let common = |token: &str| {
            self.anywhere
                .iter()
                .find(|(name, _)| *name == token)
                .map(|(_, value)| value.to_string())
        };
        let namespace = expand(namespace, common)
            .and_then(|text| checked(text, is_label, "namespace"))
            .map_err(|cause| format!("the parameter {namespace_key} {cause}"))?;
        let name = expand(name, |token| common(token).or_else(|| (self.in_name)(token)))
            .and_then(|text| checked(text, is_subdomain, "name"))
            .map_err(|cause| format!("the parameter {name_key} {cause}"))?;
        Ok(Some(Key::new(&namespace, &name)))
    }
}

/// Replaces each `${token}`. A value is never expanded again.
fn expand(template: &str, value: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('$') {
        let (token, after) = after
            .strip_prefix('{')
            .and_then(|after| after.split_once('}'))
            .ok_or_else(|| format!("has a $ that does not start a ${{token}}: {template:?}"))?;
        let value = value(token).ok_or_else(|| format!("has no value for ${{{token}}} here"))?;
        text.extend([before, &value]);
        rest = after;
    }
    Ok(text + rest)
}

fn checked(text: String, is_valid: fn(&str) -> bool, what: &str) -> Result<String, String> {
    if is_valid(&text) {
        Ok(text)
    } else {
        Err(format!("gives {text:?}, which is not a valid {what}"))
    }
}

fn is_word(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches('-') == text
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text)
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_word)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn resolve(name: &str, namespace: &str, users: &str) -> Result<String, String> {
        let in_name = &|token: &str| (token == "pvc.name").then(|| users.to_owned());
        let tokens = Tokens { anywhere: &[("pv.name", "pv-1")], in_name };
        let parameters = [("n", name), ("ns", namespace)].map(|(k, v)| (k.into(), v.into())).into();
        Ok(tokens.secret_under(&parameters, ["n".into(), "ns".into()])?.unwrap().to_string())
    }

    #[test]
    fn tokens_are_replaced_and_each_fault_names_its_parameter() {
        assert_eq!(
            resolve("${pvc.name}.${pv.name}", "a-${pv.name}", "c").unwrap(),
            "a-pv-1/c.pv-1"
        );
        for (name, namespace, fault) in [
            ("s", "${pvc.name}", "ns has no value for ${pvc.name}"),
            ("${nope}", "a", "n has no value"),
            ("$pv.name", "a", "n has a $"),
            ("${pv.name", "a", "n has a $"),
            ("", "a", "n gives \"\""),
            ("s", "a.b", "not a valid namespace"),
        ] {
            let error = resolve(name, namespace, "c").unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
    }

    #[test]
    fn a_shortened_name_loses_the_dashes_first() {
        assert_eq!(unique_name("pvc", "ab-cd-ef", None), "pvc-ab-cd-ef");
        assert_eq!(unique_name("pvc", "ab-cd-ef", Some(3)), "pvc-abc");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_users_text_never_leaves_the_namespace(text in "[a-z./${}%-]{0,12}") {
            let secret = resolve("${pvc.name}", "fixed", &text);
            let is_plain = secret == Ok(format!("fixed/{text}")) && !text.contains(['/', '$']);
            prop_assert!(is_plain || secret.is_err());
        }
    }
}
