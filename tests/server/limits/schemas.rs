use telha::limits::*;

use super::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn of_indexes_policies_and_settings() {
    let trial = Trial::start(MEMORY_BYTES).await;
    let index = async |label: &str, name, fields| {
        call(&trial.admin, CreateIndexRequest { label: label.into(), name, fields, ..Default::default() })
            .await
    };
    trial
        .edge("an index's fields", FIELDS_PER_INDEX, 400_000, async |count| {
            index("A", "wide".into(), names(count)).await
        })
        .await;
    trial
        .edge("an index's name", NAME_BYTES, 15 * MIB, async |bytes| {
            index("A", letters(bytes), names(1)).await
        })
        .await;
    trial
        .edge("an index's field", PATH_BYTES, 15 * MIB, async |bytes| {
            index("A", "long".into(), vec![letters(bytes)]).await
        })
        .await;
    let indexes = async |count| {
        for name in names(count) {
            index("B", name.clone(), vec![name]).await?;
        }
        Ok(())
    };
    trial.sides("indexes", INDEXES_PER_LABEL, INDEXES_PER_LABEL, &[INDEXES_PER_LABEL + 1], indexes).await;

    let policy = async |schema: String| {
        call(
            &trial.admin,
            SetPolicyRequest { label: "P".into(), json_schema: schema.into(), ..Default::default() },
        )
        .await
    };
    trial.edge("a schema", SCHEMA_BYTES, 15 * MIB, async |bytes| policy(object_of(bytes)).await).await;
    let all_of = async |count, each| policy(format!(r#"{{"allOf":{}}}"#, list(count, each))).await;
    trial
        .edge("a schema's patterns", PATTERNS_PER_SCHEMA, 9_000, async |count| {
            all_of(count, r#"{"pattern":"x"}"#).await
        })
        .await;
    trial
        .sides(
            "a schema's values",
            SCHEMA_VALUES,
            SCHEMA_VALUES - 2,
            &[SCHEMA_VALUES, 80_000],
            async |count| all_of(count, "{}").await,
        )
        .await;
    // Each definition refers to the next, once or twice.
    let chained = async |length: usize, forks: usize| {
        let link = |number: usize| json!({"$ref": format!("#/$defs/n{number}")});
        let step = |number| {
            if forks == 1 { link(number + 1) } else { json!({"allOf": vec![link(number + 1); forks]}) }
        };
        let steps = (0..length).map(step).chain([json!({})]);
        policy(json!({"$ref": "#/$defs/n0", "$defs": Value::from_iter(names(length + 1).into_iter().zip(steps))}).to_string()).await
    };
    trial
        .sides("a schema's references", SCHEMA_VALUES, 9, &[30], async |length| chained(length, 2).await)
        .await;
    trial
        .sides("a schema's depth", SCHEMA_DEPTH, 60, &[5_000], async |length| chained(length, 1).await)
        .await;

    let remediate = async |steps: String| {
        let request = RemediateRequest {
            label: "P".into(),
            steps_json: steps.into(),
            dry_run: true,
            ..Default::default()
        };
        call(&trial.admin, request).await
    };
    trial
        .edge("steps", STEPS_PER_MIGRATION, 10_000, async |count| {
            remediate(list(count, r#"{"remove":{"path":"a"}}"#)).await
        })
        .await;
    let frame = r#"[{"setDefault":{"path":"a","value":VALUE}}]"#;
    let sized = async |bytes: usize| {
        remediate(frame.replace("VALUE", &object_of(bytes + "VALUE".len() - frame.len()))).await
    };
    trial.edge("the steps' size", SCHEMA_BYTES, 15 * MIB, sized).await;

    let operator = trial.server.client_for("default", Audience::Operator).await;
    let import =
        async |bytes| match call(&operator, ImportConfigurationRequest { toml: "#".repeat(bytes) }).await {
            // It has passed the limit, and found that this server has no file to write.
            Err(error) if error.reason() == Reason::StateConflict => Ok(()),
            outcome => outcome.map(drop),
        };
    trial.edge("settings", SETTINGS_BYTES, 15 * MIB, import).await;
    trial.finish();
}
