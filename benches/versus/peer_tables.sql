-- A row is a rectangle: the span of valid time in which a version was the answer, over the span of
-- transaction time in which it was. A change closes the rows that it covers and adds what is left of
-- them, so a read needs no more than four comparisons, and the effective span lies ready.
-- The tables hold one tenant's records of one label, so no query has to ask for either.

CREATE TABLE records (
    id uuid NOT NULL DEFAULT uuidv7(),
    valid_from timestamptz NOT NULL DEFAULT now(),
    valid_to timestamptz NOT NULL DEFAULT 'infinity',
    tx_from timestamptz NOT NULL DEFAULT now(),
    tx_to timestamptz NOT NULL DEFAULT 'infinity',
    written timestamptz NOT NULL DEFAULT now(),
    labels text[] NOT NULL,
    properties jsonb NOT NULL
);

CREATE TABLE links (
    id uuid NOT NULL,
    from_id uuid NOT NULL,
    to_id uuid NOT NULL,
    valid_from timestamptz NOT NULL,
    valid_to timestamptz NOT NULL,
    tx_from timestamptz NOT NULL,
    tx_to timestamptz NOT NULL DEFAULT 'infinity',
    type text NOT NULL,
    properties jsonb NOT NULL DEFAULT '{}'
);

CREATE TABLE sources (
    name text PRIMARY KEY,
    version integer NOT NULL DEFAULT 1,
    sha256 bytea NOT NULL,
    content bytea NOT NULL
);

CREATE TYPE job_state AS ENUM ('queued', 'leased', 'succeeded');
CREATE TABLE jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    state job_state NOT NULL DEFAULT 'queued',
    generation integer NOT NULL DEFAULT 0,
    lease_deadline timestamptz,
    kind text NOT NULL,
    source text NOT NULL,
    worker text
) WITH (fillfactor = 50);
CREATE INDEX jobs_ready ON jobs (kind, id) WHERE state = 'queued';
