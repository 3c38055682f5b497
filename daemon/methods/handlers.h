/* The protocol's methods, described in schema/protocol.schema.json. Each declaration is one file.
 */
#pragma once

#include "daemon/methods/state.h"
#include "daemon/rpc/call.h"

q_handler q_method_hello, q_method_status, q_method_shutdown;
q_handler q_method_metrics;
q_handler q_method_submit, q_method_assemble;
q_handler q_method_batch;
q_handler q_method_watch, q_method_wait;
q_handler q_method_pause, q_method_resume, q_method_cancel, q_method_retry, q_method_rm,
    q_method_prune;
q_handler q_method_show, q_method_jobs;
q_handler q_method_results;
q_handler q_method_diff;
q_handler q_method_query;
q_handler q_method_inspect;
q_handler q_method_selftest;
q_handler q_method_formats;
