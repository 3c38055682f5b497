// The table of a batch's outputs. script.js follows, and has the helpers.

function drawBatchTrouble(job) {
    const ending = job.verdict ?? job.state, fault = job.summary?.faults?.[0];
    if (ending === 'pass') return;
    const item = add(byId('faults'), 'li');
    addBadge(item, ending);
    add(item, 'b', ` job ${job.job}, ${job.kind} of ${printable(job.name)}`);
    const cause = fault ? `${nameOf(fault)}: ${fault.diagnosis}: ${fault.detail}` : '';
    add(item, 'div', printable(job.error?.message ?? cause), {className : 'hint'});
}

function drawBatch(batch) {
    const name = printable(batch.batch.split('/').pop());
    document.title = `${batch.result}: quantd batch ${name}`;
    addBadge(byId('verdict'), batch.result);
    byId('headline').textContent = `batch ${name}`;
    byId('totals').textContent = `${count(batch.jobs.length)} jobs. ` +
                                 '`qctl report ID` gives any of them tensor by tensor.';
    batch.jobs.forEach(drawBatchTrouble);
    byId('batch-section').hidden = false;
    const columns = Object.entries({
        'size' : row => row.bytes === null ? '-' : megabytes(row.bytes),
        'bits' : row => fixed(2)(row.bits_per_weight),
        'relative MSE' : row => small(row.relative_mse),
        'mean KL' : row => precise(row.kl_mean),
        'jobs' : row => row.jobs.join(', '),
    });
    const top = add(byId('outputs'), 'tr');
    for (const heading of ['output', ...columns.map(column => column[0]), 'result'])
        add(top, 'th', heading);
    for (const row of batch.outputs) {
        const line = add(byId('outputs'), 'tr');
        add(line, 'td', printable(row.name), {title : printable(row.path)});
        for (const [, text] of columns)
            add(line, 'td', text(row));
        addBadge(add(line, 'td'), row.result);
    }
}

// One chart holds only the evaluations that share the first one's reference and tokens.
function comparableEvaluations(jobs) {
    const evaluated = jobs.filter(job => job.summary?.evaluation), [ first ] = evaluated;
    return evaluated.filter(job => job.source === first.source &&
                                   job.summary.evaluation.text_hash ===
                                       first.summary.evaluation.text_hash);
}
