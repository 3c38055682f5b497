-- The views `jobs` and `results` are the public interface. The tables behind them may change.

CREATE TABLE job (
    id            INTEGER PRIMARY KEY AUTOINCREMENT, -- so that an id is never used twice
    kind          TEXT NOT NULL,
    source        TEXT NOT NULL,
    destination   TEXT,                              -- for verify, the candidate
    codec         TEXT,
    options       TEXT NOT NULL,                     -- JSON
    priority      INTEGER NOT NULL,
    owner         TEXT NOT NULL,
    owner_uid     INTEGER NOT NULL,
    key           TEXT,
    token         TEXT NOT NULL,                     -- names the job's temporary files
    state         TEXT NOT NULL,
    verdict       TEXT,
    error_code    TEXT,
    error         TEXT,
    summary       TEXT,                              -- JSON
    awaited       INTEGER NOT NULL DEFAULT 0,        -- a client has been told how it ended
    submitted_at  TEXT NOT NULL,
    started_at    TEXT,
    finished_at   TEXT
);
CREATE UNIQUE INDEX job_by_key ON job (owner_uid, key) WHERE key IS NOT NULL;
CREATE INDEX job_by_owner ON job (owner_uid, id);

CREATE TABLE result (
    job_id                 INTEGER NOT NULL,
    position               INTEGER NOT NULL,
    file                   TEXT NOT NULL,
    tensor                 TEXT,                     -- NULL for damage to a file as a whole
    shape                  TEXT,
    dtype                  TEXT,
    codec                  TEXT,
    device                 TEXT NOT NULL,
    elements               INTEGER,
    source_bytes           INTEGER,
    stored_bytes           INTEGER,
    bits_per_weight        REAL,
    cosine                 REAL,
    mse                    REAL,
    relative_mse           REAL,
    snr_db                 REAL,
    max_abs_error          REAL,
    mean_abs_error         REAL,
    gain                   REAL,
    worst_row              INTEGER,
    worst_row_relative_mse REAL,
    reference_min          REAL,
    reference_max          REAL,
    candidate_min          REAL,
    candidate_max          REAL,
    non_finite             INTEGER,
    zeros                  INTEGER,
    matmul_relative_error  REAL,
    verdict                TEXT NOT NULL,
    diagnosis              TEXT,
    detail                 TEXT NOT NULL,
    row_profile            BLOB,                     -- up to 64 little-endian f32
    severity               INTEGER NOT NULL,         -- 0 pass, 1 warn, 2 fail
    loss                   REAL NOT NULL,            -- ranks results of equal severity
    PRIMARY KEY (job_id, position)
) WITHOUT ROWID;
CREATE INDEX result_worst_first ON result (job_id, severity DESC, loss DESC);

-- Directories that jobs have published, which is what lets --force replace them.
CREATE TABLE published_directory (
    identity TEXT PRIMARY KEY,
    path     TEXT NOT NULL
) WITHOUT ROWID;

CREATE VIEW jobs AS
SELECT id AS job_id, kind, source, destination, codec, options, owner, state, verdict, error,
       submitted_at, finished_at, started_at, error_code, priority, summary
FROM job;

CREATE VIEW results AS
SELECT job_id, file, tensor, shape, dtype, elements, codec, device,
       source_bytes, stored_bytes, bits_per_weight,
       cosine, mse, relative_mse, snr_db, max_abs_error, mean_abs_error, gain,
       worst_row, worst_row_relative_mse,
       reference_min, reference_max, candidate_min, candidate_max, non_finite, zeros,
       matmul_relative_error, verdict, diagnosis, detail
FROM result;
