// Names come from users' files, so they reach the page only as text nodes and titles.

const VERDICTS = [ 'pass', 'warn', 'fail' ];
const COLOURS = [ '#3569a8', '#d98e04', '#c22a2a' ];
// For what a comparison gives no distance.
const MARKS = {
    added : '+',
    gone : '\u2212',
    reshaped : '\u2260',
    moved : '\u221e'
};
const PAGE_ROWS = 200, MOST_LAYERS = 160, MOST_MODULES = 60, MOST_PROFILES = 12;

const byId = id => document.getElementById(id);
const data = JSON.parse(byId('data').textContent);
const count = number => number.toLocaleString('en');
const small = number => number === null ? '-' : number === 0 ? '0' : number.toExponential(2);
const fixed = digits => number => number === null ? '-' : number.toFixed(digits);
// A direction mark in a name could make it read as another.
const printable = text =>
    text.replace(/[\x00-\x1f\x7f-\x9f\u200e\u200f\u202a-\u202e\u2066-\u2069]/g,
                 mark => '\\u' + mark.charCodeAt(0).toString(16).padStart(4, '0'));
// A comparison finds no faults, so it has a verdict only where something does not pass.
const comparison = data.job?.summary.comparison;
const showsVerdict = verdict => !comparison || verdict !== 'pass';
const percent = share => share === null ? '-' : `${Number((100 * share).toPrecision(3))}%`;
const nameOf = row => printable(row.tensor ?? `(${row.file})`);
const worseFirst = (a, b) =>
    b.severity - a.severity || b.loss - a.loss || (b.diagnosis in MARKS) - (a.diagnosis in MARKS);

const rows = (data.rows ?? []).map(values => {
    const row = {};
    data.columns.forEach((column, i) => row[column] = values[i]);
    row.name = nameOf(row);
    row.severity = VERDICTS.indexOf(row.verdict);
    row.distance = row.relative_mse === null ? null : Math.sqrt(row.relative_mse);
    row.loss = row.relative_mse ?? (row.severity ? Infinity : 0);
    return row;
});

function add(parent, tag, text = '', properties = {}) {
    const element = Object.assign(document.createElement(tag), {textContent : text}, properties);
    parent.append(element);
    return element;
}

function addBadge(parent, verdict) {
    if (showsVerdict(verdict)) add(parent, 'span', verdict, {className : `badge ${verdict}`});
}

function describeComparison() {
    const counts = [ 'identical', 'moved', 'reshaped', 'added', 'gone', 'unchecked' ]
                       .filter(change => comparison[change])
                       .map(change => `${count(comparison[change])} ${change}`);
    const distance =
        `The distance is ${percent(comparison.distance)} of the first model's weights. `;
    return `${count(data.job.summary.tensors)} tensors: ${counts.join(', ')}. ${
        comparison.distance ? distance : ''}`;
}

function drawHeader() {
    const {job} = data, {summary} = job;
    document.title =
        `${showsVerdict(job.verdict) ? `${job.verdict}: ` : ''}quantd ${job.kind}, job ${job.job}`;
    addBadge(byId('verdict'), job.verdict);
    byId('headline').textContent = `${job.kind}, job ${job.job}`;
    byId('paths').textContent =
        printable([ job.source, job.destination ].filter(Boolean).join(' \u2192 '));
    const totals = comparison
                       ? describeComparison()
                       : `${count(summary.tensors)} tensors: ${count(summary.failed)} failed, ` +
                             `${count(summary.warned)} warned. ${
                                 fixed(2)(summary.bits_per_weight)} bits per weight. `;
    byId('totals').textContent =
        `${summary.tensors ? totals : ''}Finished ${job.finished_at.slice(0, 19)}Z.`;
    for (const group of summary.faults ?? []) {
        const item = add(byId('faults'), 'li'), module = printable(group.module ?? 'other tensors');
        const share = group.count === group.of ? `all ${count(group.of)}`
                                               : `${count(group.count)} of ${count(group.of)}`;
        addBadge(item, group.verdict);
        add(item, 'b',
            ` ${group.count === 1 ? nameOf(group) : `${share} ${module}`}: ${group.diagnosis}`);
        if (group.cause) add(item, 'span', ` Likely cause: ${group.cause}.`);
        add(item, 'div', (group.count > 1 ? `${nameOf(group)}: ` : '') + printable(group.detail),
            {className : 'hint'});
    }
    if (summary.another_model)
        add(byId('faults'), 'li',
            'Most tensors differ a little, norms too. This looks like another model, such as a fine-tune.');
    for (const note of summary.notes)
        add(byId('faults'), 'li', `Note: ${printable(note)}`, {className : 'hint'});
}

// The first number in a name is the layer. Any others, such as an expert's, share a cell.
function placeOf(name) {
    const words = name.split('.'), at = words.findIndex(word => /^\d+$/.test(word));
    if (at < 0) return {module : name, layer : -1};
    return {
        module : words.map(word => /^\d+$/.test(word) ? '*' : word).join('.'),
        layer : Number(words[at])
    };
}

function cellsByModule(layers) {
    const modules = new Map(), step = Math.ceil(layers.length / MOST_LAYERS);
    const columns = new Map(layers.map((layer, i) => [layer, Math.floor(i / step)]));
    for (const row of rows) {
        if (!modules.has(row.module))
            modules.set(row.module, {module : row.module, cells : [], worst : row});
        const entry = modules.get(row.module), column = columns.get(row.layer);
        if (!entry.cells[column] || worseFirst(row, entry.cells[column]) < 0)
            entry.cells[column] = row;
        if (worseFirst(row, entry.worst) < 0) entry.worst = row;
    }
    const layered = entry => entry.worst.layer >= 0;
    const shown =
        [...modules.values() ].sort((a, b) => worseFirst(a.worst, b.worst)).slice(0, MOST_MODULES);
    shown.sort((a, b) => layered(b) - layered(a) || (a.module < b.module ? -1 : 1));
    return {
        shown,
        left : modules.size - shown.length,
        headings : layers.filter((_, i) => i % step === 0)
    };
}

function extent(values) {
    return values.reduce(
        ([ least, most ], value) => [Math.min(least, value), Math.max(most, value)],
        [ Infinity, -Infinity ]);
}

function legendFor(least, most) {
    const key = (label, loss, more) => ({label, loss, severity : 0, ...more});
    const flags = [ key('warns', 0, {severity : 1}), key('fails', 0, {severity : 2}) ];
    if (!comparison)
        return [
            key('exact', 0), key(`relative MSE ${small(least)}`, least), key(small(most), most),
            ...flags
        ];
    const marks =
        Object.keys(MARKS).filter(mark => rows.some(row => row.diagnosis === mark && !row.loss));
    return [
        key('identical', 0), key(`moved by ${percent(Math.sqrt(least))}`, least),
        key(percent(Math.sqrt(most)), most),
        ...marks.map(diagnosis => key(diagnosis === 'moved' ? 'moved from zero' : diagnosis, 0,
                                      {diagnosis})),
        ...flags.filter(flag => rows.some(row => row.severity === flag.severity))
    ];
}

function drawMap() {
    for (const row of rows)
        Object.assign(row, placeOf(row.name));
    const {shown, left, headings} =
        cellsByModule([...new Set(rows.map(row => row.layer)) ].sort((a, b) => a - b));
    const [least, most] =
        extent(rows.filter(row => !row.severity && row.loss > 0).map(row => row.loss));
    const paint = (cell, {severity, loss, diagnosis}) => {
        const depth = Math.log(loss / least) / Math.max(Math.log(most / least), Math.LN2);
        cell.textContent = [ '', '!', '\u00d7' ][severity];
        cell.style.background = severity ? COLOURS[severity]
                                : loss   ? `hsl(213 55% ${82 - 52 * depth}%)`
                                         : '#edf0f5';
        if (severity || loss || !MARKS[diagnosis]) return;
        cell.textContent = MARKS[diagnosis];
        cell.style.background = '#7a8496';
    };
    const top = add(byId('map'), 'tr');
    for (const heading of ['', ...headings])
        add(top, 'th', heading < 0 ? '' : heading);
    for (const {module, cells} of shown) {
        const line = add(byId('map'), 'tr');
        add(line, 'th', module, {title : module});
        headings.forEach((_, column) => {
            const cell = add(line, 'td'), row = cells[column];
            if (!row) return;
            paint(cell, row);
            cell.title = `${row.name}\n${row.diagnosis ?? row.verdict}: ${printable(row.detail)}`;
            cell.onclick = () => findInTable(row.name);
        });
    }
    for (const key of legendFor(least, most).filter(key => Number.isFinite(key.loss))) {
        paint(add(byId('legend'), 'i'), key);
        add(byId('legend'), 'span', key.label);
    }
    if (left)
        add(byId('legend'), 'span',
            `. ${count(left)} modules ${
                comparison ? 'that moved less' : 'with less error'} are not shown.`);
}

function penFor(canvas, width, height) {
    Object.assign(canvas, {width : 2 * width, height : 2 * height});
    const pen = canvas.getContext('2d');
    pen.scale(2, 2);
    pen.font = '12px system-ui, sans-serif';
    return pen;
}

function drawLine(pen, colour, x0, y0, x1, y1) {
    pen.strokeStyle = colour;
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    pen.stroke();
}

function drawRate() {
    const dots = rows.filter(row => row.relative_mse > 0 && row.bits_per_weight > 0)
                     .sort((a, b) => a.severity - b.severity);
    byId('rate-section').hidden = !dots.length || Boolean(comparison);
    if (byId('rate-section').hidden) return;
    const [width, height, left, bottom] = [ 620, 330, 62, 290 ],
                                pen = penFor(byId('rate'), width, height);
    const bits =
        Math.min(64, Math.max(6, Math.ceil(extent(dots.map(row => row.bits_per_weight))[1] + 1)));
    const [least, most] = extent(dots.map(row => Math.log10(row.relative_mse)));
    const [low, high] =
        [ Math.max(-16, Math.floor(least) - 1), Math.min(3, Math.max(0, Math.ceil(most))) ];
    const x = value => left + (width - left - 12) * Math.min(value, bits) / bits;
    const y = power =>
        bottom - (bottom - 10) * (Math.min(high, Math.max(low, power)) - low) / (high - low);
    pen.fillStyle = '#5b6577';
    pen.textAlign = 'right';
    for (let power = high; power >= low; power -= Math.ceil((high - low) / 10)) {
        drawLine(pen, '#e3e7ee', x(0), y(power), x(bits), y(power));
        pen.fillText(`1e${power}`, left - 6, y(power) + 4);
    }
    pen.textAlign = 'center';
    for (let tick = 0; tick <= bits; tick += Math.ceil(bits / 12))
        pen.fillText(tick, x(tick), bottom + 16);
    pen.fillText('bits per weight', x(bits / 2), height - 6);
    pen.rotate(-Math.PI / 2);
    pen.fillText('relative MSE', -bottom / 2, 12);
    pen.rotate(Math.PI / 2);
    const perBit = -Math.log10(4), end = Math.min(bits, low / perBit);
    drawLine(pen, '#1c2330', x(0), y(0), x(end), y(perBit * end));
    pen.textAlign = 'right';
    pen.fillText("Shannon's bound", x(end * 0.75) - 12, y(perBit * end * 0.75) + 12);
    pen.globalAlpha = 0.6;
    for (const row of dots) {
        pen.fillStyle = COLOURS[row.severity];
        pen.fillRect(x(row.bits_per_weight) - 3, y(Math.log10(row.relative_mse)) - 3, 6, 6);
    }
}

function drawProfiles() {
    // The worst of each kind come first, so that one mistake made in every layer hides no other.
    const seen = new Map(), worst = data.worst.filter(row => row.row_profile &&
                                                             (!comparison || row.shape.length > 1));
    for (const row of worst) {
        const kind = `${placeOf(nameOf(row)).module} ${row.diagnosis}`;
        row.turn = (seen.get(kind) ?? 0) + (row.verdict === 'pass' ? worst.length : 0);
        seen.set(kind, (seen.get(kind) ?? 0) + 1);
    }
    worst.sort((a, b) => a.turn - b.turn).splice(MOST_PROFILES);
    byId('profile-section').hidden = !worst.length;
    for (const row of worst) {
        const bytes = new DataView(
            Uint8Array.from(row.row_profile.match(/../g), pair => parseInt(pair, 16)).buffer);
        const bands = Array.from({length : bytes.byteLength / 4},
                                 (_, i) => Math.min(bytes.getFloat32(4 * i, true), 1e38));
        const most = Math.max(...bands),
              label = `${nameOf(row)}: ${row.diagnosis}, up to ${small(most)}`;
        const figure = add(byId('profiles'), 'div', '', {title : label});
        add(figure, 'p', nameOf(row));
        const pen = penFor(add(figure, 'canvas'), 320, 34), step = 320 / bands.length;
        pen.fillStyle = COLOURS[VERDICTS.indexOf(row.verdict)];
        bands.forEach((band, i) => pen.fillRect(i * step, 34, step - 1, -32 * band / most));
    }
}

const table = {
    columns : [
        {heading : 'tensor', key : 'name', kind : 'wraps'},
        {heading : 'shape', key : 'elements', text : row => row.shape?.join(' \u00d7 ') ?? '-'},
        {heading : 'codec', key : 'codec'},
        {heading : 'bits', key : 'bits_per_weight', format : fixed(2)},
        {heading : 'cosine', key : 'cosine', format : fixed(6)},
        comparison ? {heading : 'distance', key : 'distance', format : percent}
                   : {heading : 'relative MSE', key : 'relative_mse', format : small},
        {
            heading : comparison ? 'largest change' : 'max error',
            key : 'max_abs_error',
            format : small
        },
        {heading : showsVerdict(data.job?.verdict) ? 'verdict' : '', key : 'severity'},
        {
            heading : comparison ? 'change' : 'diagnosis',
            key : 'diagnosis',
            kind : 'wraps',
            text : row => row.severity || row.diagnosis === 'reshaped'
                              ? `${row.diagnosis}: ${printable(row.detail)}`
                              : row.diagnosis
        },
    ],
    key : 'severity',
    descending : true,
    first : 0,
};

function sortRows() {
    const {key} = table, sign = table.descending ? -1 : 1;
    // Padded, so that layer 10 follows layer 9.
    const valueOf = row =>
        key === 'name' ? row.padded ??= row.name.replace(/\d+/g, digits => digits.padStart(8, '0'))
                       : row[key];
    rows.sort((a, b) => {
        if (key === 'severity') return -sign * worseFirst(a, b);
        const [first, second] = [ valueOf(a), valueOf(b) ];
        return (first === null) - (second === null) || sign * ((first > second) - (first < second));
    });
    table.columns.forEach(column => column.cell.ariaSort = column.key !== key ? 'none'
                                                           : table.descending ? 'descending'
                                                                              : 'ascending');
}

function matches(row, pieces) {
    row.searched ??= `${row.name} ${row.diagnosis} ${row.severity ? row.detail : ''}`.toLowerCase();
    let at = 0;
    return pieces.every(piece => (at = row.searched.indexOf(piece, at)) >= 0 &&
                                 (at += piece.length) >= 0);
}

function drawRows(first) {
    const pieces = byId('filter').value.trim().toLowerCase().split('*'),
          least = Number(byId('only').value);
    const chosen = rows.filter(row => row.severity >= least && matches(row, pieces));
    const body = byId('tensors').tBodies[0], end = Math.min(first + PAGE_ROWS, chosen.length);
    table.first = first;
    body.replaceChildren();
    for (const row of chosen.slice(first, end)) {
        const line = add(body, 'tr');
        for (const {key, kind, format, text} of table.columns) {
            const cell = add(line, 'td', '', {className : kind ?? (format ? 'number' : '')});
            if (key === 'severity')
                addBadge(cell, row.verdict);
            else
                cell.textContent = (format ? format(row[key]) : text ? text(row) : row[key]) ?? '-';
        }
    }
    byId('range').textContent =
        chosen.length ? `${count(first + 1)} to ${count(end)} of ${count(chosen.length)}`
                      : 'none match';
    byId('previous').disabled = !first;
    byId('next').disabled = end === chosen.length;
}

function findInTable(name) {
    byId('filter').value = name;
    byId('only').value = 0;
    drawRows(0);
    byId('filter').scrollIntoView();
}

function drawTable() {
    const line = add(byId('tensors').tHead, 'tr');
    for (const column of table.columns) {
        column.cell = add(line, 'th', '', {className : column.format ? 'number' : ''});
        add(column.cell, 'button', column.heading).onclick = () => {
            table.descending = table.key === column.key && !table.descending;
            table.key = column.key;
            sortRows();
            drawRows(0);
        };
    }
    byId('filter').oninput = byId('only').onchange = () => drawRows(0);
    byId('previous').onclick = () => drawRows(table.first - PAGE_ROWS);
    byId('next').onclick = () => drawRows(table.first + PAGE_ROWS);
    sortRows();
    drawRows(0);
}

const evaluated = data.jobs ?? comparableEvaluations(data.batch?.jobs ?? [ data.job ]);
if (data.job)
    drawHeader();
else if (data.batch)
    drawBatch(data.batch);
else
    document.title = byId('headline').textContent = `${evaluated.length} evaluations`;
if (evaluated.length) drawEvaluations(evaluated);
byId('weights').hidden = !rows.length;
for (const element of comparison ? document.querySelectorAll('[data-compared]') : [])
    element.textContent = element.dataset.compared;
byId('only').hidden = !showsVerdict(data.job?.verdict);
if (rows.length) {
    drawMap();
    drawRate();
    drawProfiles();
    drawTable();
}
