//! `telha clarifications`: questions about when ingested records were true.

use serde_json::{Value, json};
use telha_contracts::v1::{
    Clarification, ClarificationState, ListClarificationsRequest, RespondToClarificationRequest,
};
use telha_contracts::{Audience, Reason};

use super::jobs;
use crate::cli::Flags;
use crate::cli::output::{counted, escaped, note, print_json, print_json_lines, print_line};
use crate::client::Client;
use crate::error::{Error, Result, quoted};

/// List the open questions that ingestion raised, or answer one
#[derive(clap::Args)]
pub struct Clarifications {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List open questions, as `telha clarifications` alone does
    List {
        /// Answered and withdrawn ones too
        #[arg(long)]
        all: bool,
    },
    /// Answer a question, which moves its records to the chosen times
    Answer {
        id: String,
        /// The option's label, or its number from 1
        option: String,
        /// Who answers, for the record
        #[arg(long, value_name = "WHO")]
        by: Option<String>,
    },
}

impl Clarifications {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let client = flags.connect(Audience::App).await?;
        match self.action.unwrap_or(Action::List { all: false }) {
            Action::List { all } => {
                let state = if all { ClarificationState::Unspecified } else { ClarificationState::Open };
                let questions = fetch(&client, state).await?;
                if flags.json {
                    return print_json_lines(questions.iter().map(as_json));
                }
                questions.iter().try_for_each(print)?;
                note(match questions.iter().any(|question| question.state() == ClarificationState::Open) {
                    true => "To answer: telha clarifications answer ID NUMBER",
                    false => "No open questions.",
                });
                Ok(())
            }
            Action::Answer { id, option, by } => {
                answer(&client, id, &option, by.unwrap_or_default(), flags).await
            }
        }
    }
}

async fn fetch(client: &Client, state: ClarificationState) -> Result<Vec<Clarification>> {
    let mut pages = client.pages(ListClarificationsRequest { state: state.into(), ..Default::default() });
    let mut questions = Vec::new();
    while let Some(page) = pages.next_page().await? {
        questions.extend(page.clarifications);
    }
    Ok(questions)
}

async fn answer(client: &Client, id: String, choice: &str, answered_by: String, flags: &Flags) -> Result<()> {
    let questions = fetch(client, ClarificationState::Unspecified).await?;
    let question = questions.iter().find(|question| question.id.eq_ignore_ascii_case(&id));
    let labels = &question
        .ok_or_else(|| Error::new(Reason::NotFound, format!("there is no question {}", quoted(&id))))?
        .options;
    let by_number = || choice.parse::<usize>().ok()?.checked_sub(1).filter(|option| *option < labels.len());
    let option =
        labels.iter().position(|label| label.eq_ignore_ascii_case(choice)).or_else(by_number).ok_or_else(
            || {
                Error::input(format!("{} is not an option", quoted(choice)))
                    .guidance(format!("The options are {}.", numbered(labels)))
            },
        )?;
    let reply = client.call(RespondToClarificationRequest { id, option: option as u32, answered_by }).await?;
    if reply.tx_time == 0 && !reply.job_id.is_empty() {
        jobs::require_success(&jobs::wait(client, &reply.job_id, None).await?)?;
    }
    let question = reply.clarification.unwrap_or_default();
    if flags.json { print_json(as_json(&question)) } else { print(&question) }
}

fn numbered(labels: &[String]) -> String {
    labels.iter().zip(1..).map(|(label, number)| format!("{number}) {label}")).collect::<Vec<_>>().join("  ")
}

fn state_name(question: &Clarification) -> &'static str {
    match question.state() {
        ClarificationState::Open => "open",
        ClarificationState::Answered => "answered",
        ClarificationState::Withdrawn => "withdrawn",
        ClarificationState::Unspecified => "unknown",
    }
}

fn chosen(question: &Clarification) -> Option<&String> {
    question.options.get(question.chosen_option? as usize)
}

fn print(question: &Clarification) -> Result<()> {
    let (id, state, records) =
        (&question.id, state_name(question), counted(question.node_count as usize, "record"));
    let last =
        chosen(question).map_or_else(|| numbered(&question.options), |label| format!("Answer: {label}"));
    print_line(escaped(&format!("{id}  {state}, {records} of {}", question.source_name)))?;
    [&question.question, &last]
        .into_iter()
        .try_for_each(|line| print_line(format_args!("  {}", escaped(line))))
}

fn as_json(question: &Clarification) -> Value {
    json!({
        "id": question.id,
        "state": state_name(question),
        "question": question.question,
        "options": question.options,
        "ranking": question.ranking,
        "sourceId": question.source_id,
        "sourceName": question.source_name,
        "sourceVersion": question.source_version,
        "records": question.node_count,
        "answer": chosen(question),
        "answeredBy": (!question.answered_by.is_empty()).then_some(&question.answered_by),
    })
}
