//! Label selectors, and the terms of a node affinity.

use serde::Deserialize;

use crate::{csi::Parameters, views::Pairs};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Parameters,
    match_expressions: Vec<Requirement>,
    /// Only in a node's term, and only about its name.
    match_fields: Vec<Requirement>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

/// A volume's `nodeAffinity`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Affinity {
    required: Terms,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    node_selector_terms: Box<[Selector]>,
}

impl Selector {
    /// Why it cannot be used on labels. The CRD checks none of this.
    pub fn defect(&self) -> Option<String> {
        self.match_expressions.iter().find_map(|Requirement { key, operator, values }| {
            let fault = match (operator.as_str(), values.is_empty()) {
                ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => return None,
                ("In" | "NotIn", true) => "needs values",
                ("Exists" | "DoesNotExist", false) => "takes no values",
                _ => "is unknown",
            };
            Some(format!("the selector's operator {operator:?} for {key:?} {fault}"))
        })
    }

    pub fn matches(&self, labels: &Pairs) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|rule| rule.accepts(labels.get(&rule.key)))
    }
}

impl Affinity {
    pub fn is_empty(&self) -> bool {
        self.required.node_selector_terms.is_empty()
    }

    /// An empty term admits no node, whereas an empty selector matches everything. Without the
    /// node's name, only labels count.
    pub fn admits(&self, name: Option<&str>, labels: &Pairs) -> bool {
        self.required.node_selector_terms.iter().any(|term| {
            let fields = if name.is_some() { &term.match_fields[..] } else { &[] };
            !(term.match_expressions.is_empty() && fields.is_empty())
                && term.matches(labels)
                && fields.iter().all(|rule| rule.accepts(name))
        })
    }
}

impl Requirement {
    fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = self.values.iter().any(|listed| Some(listed.as_str()) == value);
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selector(key: &str, operator: &str, values: &[&str]) -> Selector {
        let rule = json!({"key": key, "operator": operator, "values": values});
        serde_json::from_value(json!({"matchExpressions": [rule]})).unwrap()
    }

    #[test]
    fn each_operator_has_its_meaning_for_a_present_and_an_absent_label() {
        let labels: Pairs = [("a", "5")].into_iter().collect();
        for (operator, values, expected) in [
            ("In", &["4", "5"][..], [true, false]),
            ("NotIn", &["5"], [false, true]),
            ("Exists", &[], [true, false]),
            ("DoesNotExist", &[], [false, true]),
            ("Gt", &["4"], [true, false]),
            ("Lt", &["10"], [true, false]),
            ("Like", &["5"], [false, false]),
        ] {
            let found = ["a", "b"].map(|key| selector(key, operator, values).matches(&labels));
            assert_eq!(found, expected, "{operator}");
        }
        assert!(Selector::default().matches(&labels));
    }

    #[test]
    fn an_affinity_admits_a_node_by_any_term_that_is_not_empty() {
        let rule = json!({"key": "metadata.name", "operator": "In", "values": ["n"]});
        let terms = json!({"required": {"nodeSelectorTerms": [{}, {"matchFields": [rule]}]}});
        let affinity: Affinity = serde_json::from_value(terms).unwrap();
        let found =
            [Some("n"), Some("m"), None].map(|name| affinity.admits(name, &Pairs::default()));
        assert_eq!(found, [true, false, false]);
    }

    #[test]
    fn a_rule_that_would_match_by_accident_is_a_defect() {
        assert!(selector("a", "NotIn", &[]).defect().unwrap().contains("needs values"));
        assert!(selector("a", "Gt", &["1"]).defect().unwrap().contains("is unknown"));
        assert_eq!(selector("a", "Exists", &[]).defect(), None);
    }
}
