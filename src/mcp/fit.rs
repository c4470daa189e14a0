//! The last resort for a result that is too large for a model's context, after asking for fewer rows has not
//! been enough: its longest texts, lists and objects are cut, each with a mark that says how much is gone.

use serde_json::Value;

use crate::limits::MCP_RESULT_BYTES;

const NOTE: &str = "This result was too large, so values marked with … were cut. Never write them back. Ask for \
                    less, with `select` or a smaller `limit`.";
/// Enough for an id, a time or a label.
const SHORTEST_TEXT_BYTES: usize = 64;
/// Enough for a record's own members.
const FEWEST_MEMBERS: usize = 12;

pub fn size_bytes(result: &Value) -> usize {
    result.to_string().len()
}

pub fn within_budget(result: Value) -> Value {
    if size_bytes(&result) <= MCP_RESULT_BYTES {
        return result;
    }
    let allowances =
        std::iter::successors(Some(MCP_RESULT_BYTES), |bytes| (*bytes > 0).then_some(bytes * 3 / 4));
    let attempts = allowances.map(|text_bytes| noted(cut(&result, text_bytes), &result));
    attempts
        .into_iter()
        .find(|cut| size_bytes(cut) <= MCP_RESULT_BYTES)
        .unwrap_or_else(|| noted(Value::Null, &result))
}

/// A cursor is of use only whole.
fn noted(mut cut: Value, whole: &Value) -> Value {
    cut["cut"] = NOTE.into();
    if let Some(cursor) = whole.get("nextCursor") {
        cut["nextCursor"] = cursor.clone();
    }
    cut
}

/// Lists and objects shrink in step with texts.
fn cut(value: &Value, text_bytes: usize) -> Value {
    let entries = text_bytes / 16;
    let more = |all: usize, kept: usize| (all > kept).then(|| Value::from(format!("… {} more", all - kept)));
    match value {
        Value::String(text) if text.len() > text_bytes.max(SHORTEST_TEXT_BYTES) => {
            let kept = text.floor_char_boundary(text_bytes.max(SHORTEST_TEXT_BYTES));
            format!("{}… {} more bytes", &text[..kept], text.len() - kept).into()
        }
        Value::Array(items) => {
            let kept = items.iter().take(entries.max(1)).map(|item| cut(item, text_bytes));
            kept.chain(more(items.len(), entries.max(1))).collect()
        }
        Value::Object(members) => {
            let entries = entries.max(FEWEST_MEMBERS);
            let kept =
                members.iter().take(entries).map(|(key, member)| (key.clone(), cut(member, text_bytes)));
            Value::Object(kept.chain(more(members.len(), entries).map(|mark| ("…".into(), mark))).collect())
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_result_is_brought_within_the_budget_and_says_so() {
        let many_keys = Value::Object((0..20_000).map(|key| (key.to_string(), key.into())).collect());
        let long_key = json!({"k".repeat(MCP_RESULT_BYTES): 1});
        for large in [json!("é".repeat(100_000)), json!(vec![1; 100_000]), many_keys, long_key] {
            let cursor = "c".repeat(500);
            let cut = within_budget(json!({"records": [{"properties": large}], "nextCursor": cursor}));
            assert!(size_bytes(&cut) <= MCP_RESULT_BYTES);
            assert_eq!((&cut["cut"], &cut["nextCursor"]), (&json!(NOTE), &json!(cursor)));
        }
        assert_eq!(within_budget(json!({"text": "short"})), json!({"text": "short"}));
    }
}
