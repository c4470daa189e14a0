//! `telha schema policy`

use serde_json::{Value, json};
use telha_contracts::Audience;
use telha_contracts::v1::*;

use super::output::{Table, escaped, from_server, note, print_json, print_json_lines, print_line, shortened};
use super::{Flags, input};
use crate::error::Result;

/// Set, show and lift the rules on a label's properties
#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Hold every later write to a policy. `telha schema check` looks at what is stored
    Set {
        label: String,
        #[command(flatten)]
        rules: Rules,
        /// Let its records be created, but never changed or deleted
        #[arg(long)]
        append_only: bool,
        /// Let its records be changed and deleted again
        #[arg(long, conflicts_with = "append_only")]
        no_append_only: bool,
        /// LABEL is a relationship type: refuse to delete a record while such a relationship reaches it
        #[arg(long, conflicts_with_all = ["schema", "max_bytes", "append_only", "no_append_only"])]
        protect_target: bool,
    },
    /// Print a label's JSON Schema
    Get { label: String },
    /// List policies
    List,
    /// Lift a label's policy
    Delete { label: String },
}

#[derive(clap::Args)]
pub struct Rules {
    /// A JSON Schema: the JSON itself, a file, or - for standard input
    schema: Option<String>,
    /// The most that a record's properties may take
    #[arg(long, value_name = "BYTES")]
    pub max_bytes: Option<u64>,
}

impl Rules {
    pub fn schema(&self) -> Result<Vec<u8>> {
        self.schema.as_deref().map_or(Ok(Vec::new()), |argument| input::json_text(argument, "the schema"))
    }
}

impl PolicyCommand {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        match self {
            Self::Set { label, rules, append_only, no_append_only, protect_target } => {
                let request = SetPolicyRequest {
                    label,
                    json_schema: rules.schema()?,
                    max_bytes: rules.max_bytes,
                    append_only: (append_only || no_append_only).then_some(append_only),
                    protect_target,
                };
                let policy =
                    flags.connect(Audience::Admin).await?.call(request).await?.policy.unwrap_or_default();
                if flags.json {
                    return print_json(as_json(&policy)?);
                }
                print_line(escaped(&format!("{} has policy version {}.", policy.label, policy.version)))
            }
            Self::Get { label } => {
                let reply = flags.connect_to_read().await?.call(GetPolicyRequest { label }).await?;
                let policy = reply.policy.unwrap_or_default();
                if flags.json {
                    return print_json(as_json(&policy)?);
                }
                print_json(from_server::<Value>(&policy.json_schema)?)?;
                let cap =
                    policy.max_bytes.map(|bytes| format!(", at most {bytes} bytes")).unwrap_or_default();
                let guard = guard(&policy).map(|guard| format!(", {guard}")).unwrap_or_default();
                note(format_args!("Version {}{cap}{guard}.", policy.version));
                Ok(())
            }
            Self::List => list(flags).await,
            Self::Delete { label } => {
                flags
                    .connect(Audience::Admin)
                    .await?
                    .call(DeletePolicyRequest { label: label.clone() })
                    .await?;
                if flags.json {
                    return print_json(json!({"label": label, "deleted": true}));
                }
                print_line(escaped(&format!("Lifted the policy of {label}.")))
            }
        }
    }
}

async fn list(flags: &Flags) -> Result<()> {
    let (client, mut policies) = (flags.connect_to_read().await?, Vec::new());
    let mut pages = client.pages(ListPoliciesRequest::default());
    while let Some(page) = pages.next_page().await? {
        policies.extend(page.policies);
    }
    if flags.json {
        return print_json_lines(policies.iter().map(as_json).collect::<Result<Vec<_>>>()?);
    } else if policies.is_empty() {
        note("No policies.");
        return Ok(());
    }
    let mut table = Table::new(["label", "version", "max bytes", "schema"]);
    for policy in policies {
        let guard = guard(&policy).map(|guard| format!("({guard}) ")).unwrap_or_default();
        let Policy { label, version, json_schema, max_bytes, .. } = policy;
        let schema = shortened(guard + &String::from_utf8_lossy(&json_schema), 70);
        table.add([
            label,
            version.to_string(),
            max_bytes.map(|cap| cap.to_string()).unwrap_or_default(),
            schema,
        ]);
    }
    table.print()
}

fn guard(policy: &Policy) -> Option<&'static str> {
    policy.append_only.then_some("append-only").or(policy.protect_target.then_some("protects its target"))
}

fn as_json(policy: &Policy) -> Result<Value> {
    let schema: Value = from_server(&policy.json_schema)?;
    Ok(
        json!({"label": policy.label, "version": policy.version, "schema": schema, "maxBytes": policy.max_bytes,
            "appendOnly": policy.append_only, "protectTarget": policy.protect_target}),
    )
}
