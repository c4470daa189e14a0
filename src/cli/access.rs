//! `telha access`

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde_json::json;
use telha_contracts::Audience;
use telha_contracts::v1::*;

use super::attribution::ActorFlag;
use super::flags::Flags;
use super::operations::print_message;
use super::output::{Table, note, print_json, print_line, tx_time};
use crate::client::{Client, Options};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::time;
use crate::transcode::Shape;

/// Manage a tenant's access keys, or replace a key of its that has leaked
#[derive(clap::Subcommand)]
pub enum AccessCommand {
    /// Make an access key and print its secret, which cannot be read again
    ///
    /// It goes wherever a token does. The command line takes one from $TELHA_ACCESS_KEY or --access-key-file.
    Create {
        /// What it is for. Commits and events show this
        name: String,
        /// One of read, app, mcp
        #[arg(long, alias = "aud")]
        audience: String,
        /// When it stops working: a duration such as 90d or 12h, a date, or RFC 3339 [default: never]
        #[arg(long, value_name = "WHEN", value_parser = expiry)]
        expires: Option<u64>,
        #[command(flatten)]
        actor: ActorFlag,
    },
    /// List the access keys
    List,
    /// End an access key and its streams, on every server
    Revoke {
        name: String,
        #[command(flatten)]
        actor: ActorFlag,
    },
    /// Show which generation of the tenant's derived key signs for each audience
    Generations,
    /// Replace the tenant's derived key for one audience, so that the old one signs nothing more
    Rotate {
        /// One of app, read, mcp, admin, connector
        #[arg(long, alias = "aud")]
        audience: Audience,
        /// The generation that is to hold [default: the next]
        #[arg(long, value_name = "NUMBER")]
        generation: Option<u32>,
        #[command(flatten)]
        actor: ActorFlag,
    },
}

/// A time from now, or a date, as the wire has it.
fn expiry(text: &str) -> Result<u64, &'static str> {
    let from_now = || {
        let length: SignedDuration =
            text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Clock::system().now_micros().checked_add(length.as_micros().try_into().ok()?)
    };
    let micros = from_now().or_else(|| time::parse_text(text).ok());
    micros
        .and_then(|micros| micros.try_into().ok())
        .ok_or("give weeks, days or less, such as 90d or 12h, or a date")
}

impl AccessCommand {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let subject = match &self {
            Self::Create { actor, .. } | Self::Revoke { actor, .. } | Self::Rotate { actor, .. } => {
                actor.name()
            }
            Self::List | Self::Generations => String::new(),
        };
        let client = flags.connect_as(Audience::Admin, Some(subject).filter(|name| !name.is_empty())).await?;
        match self {
            Self::Create { name, audience, expires, .. } => {
                let made =
                    client.call(CreateAccessKeyRequest { name, audience, expire_time: expires }).await?;
                if flags.json {
                    return print_message(&Shape::of::<CreateAccessKeyResponse>(), &made);
                }
                let until = expires.map_or("it is revoked".into(), tx_time);
                note(format_args!("This key works until {until}. Keep it now: it cannot be shown again."));
                print_line(made.secret)
            }
            Self::List => list(&client.call(ListAccessKeysRequest {}).await?.keys, flags),
            Self::Revoke { name, .. } => {
                client.call(RevokeAccessKeyRequest { name: name.clone() }).await?;
                match flags.json {
                    true => print_json(json!({"revoked": name})),
                    false => print_line(format_args!("Revoked {name}.")),
                }
            }
            Self::Generations => {
                let generations = client.call(ListKeyGenerationsRequest {}).await?.generations;
                if flags.json {
                    let shape = Shape::of::<KeyGeneration>();
                    return generations.iter().try_for_each(|generation| print_message(&shape, generation));
                }
                let mut table = Table::new(["audience", "generation"]);
                generations.into_iter().for_each(|row| table.add([row.audience, row.generation.to_string()]));
                table.print()
            }
            Self::Rotate { audience, generation, .. } => rotate(&client, audience, generation, flags).await,
        }
    }
}

fn list(keys: &[AccessKeySummary], flags: &Flags) -> Result<()> {
    if flags.json {
        let shape = Shape::of::<AccessKeySummary>();
        return keys.iter().try_for_each(|key| print_message(&shape, key));
    }
    if keys.is_empty() {
        note("No access keys.");
        return Ok(());
    }
    let now_micros = Clock::system().now_micros().cast_unsigned();
    let mut table = Table::new(["name", "audience", "expires", "created", "by", "with"]);
    for key in keys {
        let expires = match key.expire_time {
            Some(time) if time <= now_micros => format!("{} (expired)", tx_time(time)),
            Some(time) => tx_time(time),
            None => "never".into(),
        };
        let created = tx_time(key.create_time);
        table.add([&key.name, &key.audience, &expires, &created, &key.created_by, &key.created_with]);
    }
    table.print()
}

async fn rotate(client: &Client, audience: Audience, wanted: Option<u32>, flags: &Flags) -> Result<()> {
    let listed = client.call(ListKeyGenerationsRequest {}).await?.generations;
    let present = listed.iter().find(|row| row.audience == audience.as_str()).map_or(0, |row| row.generation);
    let generation = wanted
        .or(present.checked_add(1))
        .ok_or_else(|| Error::limit("the generation", u64::from(present) + 1, u32::MAX))?;
    let request = SetKeyGenerationRequest { audience: audience.to_string(), generation };
    let SetKeyGenerationResponse { revoked_access_keys: revoked, is_tenant_unknown } =
        client.call(request).await?;
    let Options { tenant_id, organization_id, .. } = flags.options()?;
    if is_tenant_unknown {
        note(format_args!(
            "The tenant {tenant_id}/{organization_id} has never written: check --tenant and --org."
        ));
    }
    if flags.json {
        return print_json(
            json!({"audience": audience.as_str(), "generation": generation, "revokedAccessKeys": revoked}),
        );
    }
    print_line(format_args!(
        "Only generation {generation} now signs for `{audience}` in {tenant_id}/{organization_id}."
    ))?;
    if !revoked.is_empty() {
        print_line(format_args!("Revoked the access keys that the old key made: {}.", revoked.join(", ")))?;
    }
    let worker = if audience == Audience::Connector { " --worker-id ID" } else { "" };
    note(format_args!(
        "For the new key: telha key --audience {audience} --tenant {tenant_id} --org {organization_id}{worker} \
         --generation {generation}"
    ));
    Ok(())
}
