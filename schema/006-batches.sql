-- A job starts once each job that it comes after has succeeded. `met` remembers that, as the
-- earlier job may be removed first.
CREATE TABLE dependency (
    job_id   INTEGER NOT NULL,
    after_id INTEGER NOT NULL,
    met      INTEGER NOT NULL,
    PRIMARY KEY (job_id, after_id)
) WITHOUT ROWID;
CREATE INDEX dependency_unmet ON dependency (after_id) WHERE NOT met;

-- For a job of a batch: the batch's file, and the hashes that tell whether it must be done again.
ALTER TABLE job ADD COLUMN batch TEXT;
ALTER TABLE job ADD COLUMN request_hash INTEGER;
ALTER TABLE job ADD COLUMN inputs_fingerprint INTEGER;
ALTER TABLE job ADD COLUMN output_fingerprint INTEGER;
CREATE INDEX job_by_request ON job (request_hash) WHERE batch IS NOT NULL;
CREATE INDEX job_by_output ON job (output_fingerprint) WHERE batch IS NOT NULL;

DROP VIEW jobs;
CREATE VIEW jobs AS
SELECT id AS job_id, kind, source, destination, codec, options, owner, state, verdict, error,
       submitted_at, finished_at, started_at, error_code, priority, summary, batch
FROM job;

CREATE VIEW dependencies AS SELECT job_id, after_id AS after_job_id FROM dependency;
