#include "lib/formats/pytorch/pickle.h"

#include <inttypes.h>
#include <string.h>

#include "common/numbers.h"

struct machine {
    struct q_pytorch_input *input;
    struct q_pickle *pickle;
    struct q_arena *arena;
    struct q_pickle_value **stack; /* a MARK is a NULL */
    size_t depth, stack_capacity;
    struct q_pickle_value **memo;
    size_t memo_length, memo_capacity;
    struct q_buffer text;
};

/* What most opcodes do, given the operand that follows them. */
typedef bool step_function(struct machine *machine, uint64_t operand, struct q_error *err);

static bool push(struct machine *machine, struct q_pickle_value *value, struct q_error *err) {
    if (machine->depth == Q_PICKLE_MAX_STACK)
        return q_fail(err, Q_LIMIT, "its stack passes %d values", Q_PICKLE_MAX_STACK);
    struct q_pickle_value **stack =
        q_grow(machine->stack, &machine->stack_capacity, machine->depth + 1,
               sizeof(struct q_pickle_value *), err);
    if (!stack) return false;
    machine->stack = stack;
    stack[machine->depth++] = value;
    return true;
}

static bool push_new(struct machine *machine, struct q_pickle_value value, struct q_error *err) {
    struct q_pickle_value *copy = q_arena_alloc(machine->arena, 1, sizeof value, err);
    if (!copy) return false;
    *copy = value;
    return push(machine, copy, err);
}

/* The top `count` values, or NULL if a MARK or the bottom comes first. */
static struct q_pickle_value **peek(const struct machine *machine, size_t count,
                                    struct q_error *err) {
    for (size_t i = 1; i <= count; i++) {
        if (i <= machine->depth && machine->stack[machine->depth - i]) continue;
        q_error_set(err, Q_CORRUPT, "an opcode lacks its values");
        return NULL;
    }
    return machine->stack + (machine->depth - count);
}

/* Removes the latest MARK, and tells how many values were above it. */
static bool close_mark(struct machine *machine, uint64_t *count, struct q_error *err) {
    size_t first = machine->depth;
    while (first && machine->stack[first - 1])
        first--;
    if (!first) return q_fail(err, Q_CORRUPT, "an opcode lacks its MARK");
    *count = machine->depth - first;
    memmove(machine->stack + first - 1, machine->stack + first,
            *count * sizeof(struct q_pickle_value *));
    machine->depth--;
    return true;
}

/* Moves the top `count` values into `target`. */
static bool pop_into(struct machine *machine, struct q_pickle_value *target, size_t count,
                     bool in_pairs, struct q_error *err) {
    if (!count) return true;
    if (target->type != Q_PICKLE_CONTAINER && target->type != Q_PICKLE_OBJECT)
        return q_fail(err, Q_CORRUPT, "items are added to a value that holds none");
    if (in_pairs && count % 2) return q_fail(err, Q_CORRUPT, "a key lacks its value");
    struct q_pickle_value **values = peek(machine, count, err);
    if (!values) return false;
    for (size_t i = 0; i < count; i++) {
        struct q_pickle_item *item = q_arena_alloc(machine->arena, 1, sizeof *item, err);
        if (!item) return false;
        if (in_pairs) item->key = values[i++];
        item->value = values[i];
        *(target->last ? &target->last->next : &target->first) = item;
        target->last = item;
    }
    machine->depth -= count;
    return true;
}

static bool make_container(struct machine *machine, uint64_t count, bool in_pairs,
                           struct q_error *err) {
    struct q_pickle_value container = {.type = Q_PICKLE_CONTAINER};
    if (!pop_into(machine, &container, count, in_pairs, err)) return false;
    return push_new(machine, container, err);
}

static bool make_sequence(struct machine *machine, uint64_t count, struct q_error *err) {
    return make_container(machine, count, false, err);
}

static bool make_dict(struct machine *machine, uint64_t count, struct q_error *err) {
    return make_container(machine, count, true, err);
}

static bool append(struct machine *machine, uint64_t count, struct q_error *err) {
    struct q_pickle_value **values = peek(machine, count + 1, err);
    return values && pop_into(machine, values[0], count, false, err);
}

static bool set_items(struct machine *machine, uint64_t count, struct q_error *err) {
    struct q_pickle_value **values = peek(machine, count + 1, err);
    return values && pop_into(machine, values[0], count, true, err);
}

static bool ignore(struct machine *machine, uint64_t operand, struct q_error *err) {
    (void)machine, (void)operand, (void)err;
    return true;
}

static bool check_protocol(struct machine *machine, uint64_t protocol, struct q_error *err) {
    (void)machine;
    return protocol <= 5 || q_fail(err, Q_UNSUPPORTED, "it uses protocol %" PRIu64, protocol);
}

static bool push_mark(struct machine *machine, uint64_t operand, struct q_error *err) {
    (void)operand;
    return push(machine, NULL, err);
}

static bool drop(struct machine *machine, uint64_t count, struct q_error *err) {
    if (count > machine->depth) return q_fail(err, Q_CORRUPT, "an opcode lacks its values");
    machine->depth -= count;
    return true;
}

static bool duplicate(struct machine *machine, uint64_t operand, struct q_error *err) {
    (void)operand;
    struct q_pickle_value **top = peek(machine, 1, err);
    return top && push(machine, *top, err);
}

static bool push_none(struct machine *machine, uint64_t operand, struct q_error *err) {
    (void)operand;
    return push_new(machine, (struct q_pickle_value){.type = Q_PICKLE_NONE}, err);
}

static bool skip_bytes(struct machine *machine, uint64_t length, struct q_error *err) {
    if (!q_input_skip(machine->input, length, err)) return false;
    return push_new(machine, (struct q_pickle_value){.type = Q_PICKLE_OTHER}, err);
}

static bool push_integer(struct machine *machine, uint64_t bits, struct q_error *err) {
    const struct q_pickle_value value = {.type = Q_PICKLE_INTEGER, .integer = (int64_t)bits};
    return push_new(machine, value, err);
}

static bool take_signed(struct machine *machine, uint64_t length, struct q_error *err) {
    uint64_t bits = 0;
    if (length > sizeof bits) return skip_bytes(machine, length, err);
    if (!q_input_take(machine->input, length, &bits, err)) return false;
    const uint64_t sign = length ? (uint64_t)1 << (8 * length - 1) : 0;
    return push_integer(machine, (bits ^ sign) - sign, err);
}

/* Pushes the machine's text. */
static bool push_text(struct machine *machine, enum q_pickle_type type, struct q_error *err) {
    if (!q_buffer_ok(&machine->text, err)) return false;
    const char *text =
        q_arena_copy(machine->arena, q_buffer_text(&machine->text), machine->text.length, err);
    if (!text) return false;
    return push_new(machine, (struct q_pickle_value){.type = type, .text = text}, err);
}

static bool take_text(struct machine *machine, uint64_t length, struct q_error *err) {
    char bytes[Q_PICKLE_MAX_TEXT + 1];
    if (length > Q_PICKLE_MAX_TEXT) return skip_bytes(machine, length, err);
    if (!q_input_take(machine->input, length, bytes, err)) return false;
    bytes[length] = '\0';
    q_buffer_clear(&machine->text);
    const bool is_utf8 = q_add_clean(&machine->text, bytes, length);
    return push_text(machine, is_utf8 ? Q_PICKLE_TEXT : Q_PICKLE_BAD_TEXT, err);
}

/* Adds it to the machine's text. */
static bool take_line(struct machine *machine, struct q_error *err) {
    char line[Q_PICKLE_MAX_TEXT + 1];
    for (size_t length = 0; length < sizeof line; length++) {
        if (!q_input_take(machine->input, 1, line + length, err)) return false;
        if (line[length] != '\n') continue;
        q_add_clean(&machine->text, line, length);
        return true;
    }
    return q_fail(err, Q_LIMIT, "a line passes %d bytes", Q_PICKLE_MAX_TEXT);
}

/* Protocol 1 writes booleans and large integers in this way. */
static bool take_decimal(struct machine *machine, uint64_t operand, struct q_error *err) {
    (void)operand;
    struct q_buffer *text = &machine->text;
    q_buffer_clear(text);
    if (!take_line(machine, err)) return false;
    if (!q_buffer_ok(text, err)) return false;
    if (q_has_suffix(q_buffer_text(text), "L")) text->data[--text->length] = '\0';
    int64_t value;
    if (!q_parse_integer(q_buffer_text(text), INT64_MIN, INT64_MAX, &value))
        return skip_bytes(machine, 0, err);
    return push_integer(machine, (uint64_t)value, err);
}

static bool take_global(struct machine *machine, uint64_t operand, struct q_error *err) {
    (void)operand;
    q_buffer_clear(&machine->text);
    if (!take_line(machine, err)) return false;
    q_buffer_add_text(&machine->text, ".");
    if (!take_line(machine, err)) return false;
    return push_text(machine, Q_PICKLE_GLOBAL, err);
}

static bool make_global(struct machine *machine, uint64_t count, struct q_error *err) {
    struct q_pickle_value **names = peek(machine, count, err);
    if (!names) return false;
    if (names[0]->type != Q_PICKLE_TEXT || names[1]->type != Q_PICKLE_TEXT)
        return q_fail(err, Q_CORRUPT, "the name of a global is not text");
    q_buffer_clear(&machine->text);
    q_buffer_printf(&machine->text, "%s.%s", names[0]->text, names[1]->text);
    machine->depth -= count;
    return push_text(machine, Q_PICKLE_GLOBAL, err);
}

/* The values are a function or class, its arguments, and perhaps those that have keywords. */
static bool record_call(struct machine *machine, uint64_t count, struct q_error *err) {
    if (!peek(machine, count, err)) return false;
    if (count > 2 && !make_sequence(machine, count - 1, err)) return false;
    struct q_pickle_value **values = machine->stack + machine->depth - 2;
    struct q_pickle_call *call = q_arena_alloc(machine->arena, 1, sizeof *call, err);
    if (!call) return false;
    call->function = values[0]->type == Q_PICKLE_GLOBAL ? values[0]->text : "an object";
    call->arguments = values[1];
    machine->depth -= 2;
    return push_new(machine, (struct q_pickle_value){.type = Q_PICKLE_OBJECT, .call = call}, err);
}

static bool set_state(struct machine *machine, uint64_t count, struct q_error *err) {
    struct q_pickle_value **values = peek(machine, count, err);
    if (!values) return false;
    if (values[0]->type != Q_PICKLE_OBJECT || values[0]->call->state)
        return q_fail(err, Q_UNSUPPORTED, "it sets the state of something that is no new object");
    values[0]->call->state = values[1];
    machine->depth--;
    return true;
}

static bool make_persistent(struct machine *machine, uint64_t count, struct q_error *err) {
    struct q_pickle_value **id = peek(machine, count, err);
    if (!id) return false;
    const struct q_pickle_value value = {.type = Q_PICKLE_PERSISTENT,
                                         .earlier = machine->pickle->last_persistent,
                                         .first = id[0]->first};
    machine->depth--;
    if (!push_new(machine, value, err)) return false;
    machine->pickle->last_persistent = machine->stack[machine->depth - 1];
    return true;
}

static bool put(struct machine *machine, uint64_t index, struct q_error *err) {
    struct q_pickle_value **top = peek(machine, 1, err);
    if (!top) return false;
    if (index >= Q_PICKLE_MAX_MEMO)
        return q_fail(err, Q_LIMIT, "its memo passes %d values", Q_PICKLE_MAX_MEMO);
    struct q_pickle_value **memo = q_grow(machine->memo, &machine->memo_capacity, index + 1,
                                          sizeof(struct q_pickle_value *), err);
    if (!memo) return false;
    machine->memo = memo;
    while (machine->memo_length <= index)
        memo[machine->memo_length++] = NULL;
    memo[index] = *top;
    return true;
}

static bool memoize(struct machine *machine, uint64_t operand, struct q_error *err) {
    (void)operand;
    return put(machine, machine->memo_length, err);
}

static bool get(struct machine *machine, uint64_t index, struct q_error *err) {
    if (index >= machine->memo_length || !machine->memo[index])
        return q_fail(err, Q_CORRUPT, "its memo has no value %" PRIu64, index);
    return push(machine, machine->memo[index], err);
}

static bool stop(struct machine *machine, uint64_t count, struct q_error *err) {
    struct q_pickle_value **top = peek(machine, count, err);
    if (top) machine->pickle->root = *top;
    return top != NULL;
}

/* The operand is read from `width` bytes, or counts the values above a MARK, or is `fixed`. */
static const struct opcode {
    step_function *step;
    uint8_t width, fixed;
    bool closes_mark;
} opcodes[256] = {
    [0x80] = {check_protocol, .width = 1},         /* PROTO */
    [0x95] = {ignore, .width = 8},                 /* FRAME */
    ['.'] = {stop, .fixed = 1},                    /* STOP */
    ['('] = {push_mark},                           /* MARK */
    ['0'] = {drop, .fixed = 1},                    /* POP */
    ['1'] = {drop, .closes_mark = true},           /* POP_MARK */
    ['2'] = {duplicate},                           /* DUP */
    ['N'] = {push_none},                           /* NONE */
    [0x88] = {push_integer, .fixed = 1},           /* NEWTRUE */
    [0x89] = {push_integer},                       /* NEWFALSE */
    ['K'] = {push_integer, .width = 1},            /* BININT1 */
    ['M'] = {push_integer, .width = 2},            /* BININT2 */
    ['J'] = {take_signed, .fixed = 4},             /* BININT */
    [0x8a] = {take_signed, .width = 1},            /* LONG1 */
    [0x8b] = {take_signed, .width = 4},            /* LONG4 */
    ['I'] = {take_decimal},                        /* INT */
    ['L'] = {take_decimal},                        /* LONG */
    ['G'] = {skip_bytes, .fixed = 8},              /* BINFLOAT */
    ['C'] = {skip_bytes, .width = 1},              /* SHORT_BINBYTES */
    ['B'] = {skip_bytes, .width = 4},              /* BINBYTES */
    [0x8e] = {skip_bytes, .width = 8},             /* BINBYTES8 */
    [0x96] = {skip_bytes, .width = 8},             /* BYTEARRAY8 */
    ['U'] = {take_text, .width = 1},               /* SHORT_BINSTRING */
    ['T'] = {take_text, .width = 4},               /* BINSTRING */
    [0x8c] = {take_text, .width = 1},              /* SHORT_BINUNICODE */
    ['X'] = {take_text, .width = 4},               /* BINUNICODE */
    [0x8d] = {take_text, .width = 8},              /* BINUNICODE8 */
    [')'] = {make_sequence},                       /* EMPTY_TUPLE */
    [']'] = {make_sequence},                       /* EMPTY_LIST */
    [0x8f] = {make_sequence},                      /* EMPTY_SET */
    [0x85] = {make_sequence, .fixed = 1},          /* TUPLE1 */
    [0x86] = {make_sequence, .fixed = 2},          /* TUPLE2 */
    [0x87] = {make_sequence, .fixed = 3},          /* TUPLE3 */
    ['t'] = {make_sequence, .closes_mark = true},  /* TUPLE */
    ['l'] = {make_sequence, .closes_mark = true},  /* LIST */
    [0x91] = {make_sequence, .closes_mark = true}, /* FROZENSET */
    ['}'] = {make_dict},                           /* EMPTY_DICT */
    ['d'] = {make_dict, .closes_mark = true},      /* DICT */
    ['a'] = {append, .fixed = 1},                  /* APPEND */
    ['e'] = {append, .closes_mark = true},         /* APPENDS */
    [0x90] = {append, .closes_mark = true},        /* ADDITEMS */
    ['s'] = {set_items, .fixed = 2},               /* SETITEM */
    ['u'] = {set_items, .closes_mark = true},      /* SETITEMS */
    ['q'] = {put, .width = 1},                     /* BINPUT */
    ['r'] = {put, .width = 4},                     /* LONG_BINPUT */
    [0x94] = {memoize},                            /* MEMOIZE */
    ['h'] = {get, .width = 1},                     /* BINGET */
    ['j'] = {get, .width = 4},                     /* LONG_BINGET */
    ['c'] = {take_global},                         /* GLOBAL */
    [0x93] = {make_global, .fixed = 2},            /* STACK_GLOBAL */
    ['R'] = {record_call, .fixed = 2},             /* REDUCE */
    [0x81] = {record_call, .fixed = 2},            /* NEWOBJ */
    [0x92] = {record_call, .fixed = 3},            /* NEWOBJ_EX */
    ['b'] = {set_state, .fixed = 2},               /* BUILD */
    ['Q'] = {make_persistent, .fixed = 1},         /* BINPERSID */
};

static bool run_opcode(struct machine *machine, struct q_error *err) {
    uint8_t code;
    if (!q_input_take(machine->input, 1, &code, err)) return false;
    const struct opcode *opcode = &opcodes[code];
    if (!opcode->step) return q_fail(err, Q_UNSUPPORTED, "quantd does not read opcode %#x", code);
    uint64_t operand = opcode->fixed;
    if (!q_input_take(machine->input, opcode->width, &operand, err)) return false;
    if (opcode->closes_mark && !close_mark(machine, &operand, err)) return false;
    if (!opcode->step(machine, operand, err)) return false;
    return machine->arena->bytes <= Q_PICKLE_MAX_MEMORY ||
           q_fail(err, Q_LIMIT, "its values take more than %d MiB", Q_PICKLE_MAX_MEMORY >> 20);
}

bool q_pickle_read(struct q_pytorch_input *input, struct q_pickle *pickle, struct q_arena *arena,
                   struct q_error *err) {
    *pickle = (struct q_pickle){0};
    struct machine machine = {.input = input, .pickle = pickle, .arena = arena};
    bool ok = true;
    while (ok && !pickle->root)
        ok = run_opcode(&machine, err);
    q_free(machine.stack);
    q_free(machine.memo);
    q_buffer_free(&machine.text);
    return ok || q_fail_in(err, "pickle");
}

size_t q_pickle_unpack(const struct q_pickle_value *sequence, struct q_pickle_value **values,
                       size_t most) {
    size_t count = 0;
    for (const struct q_pickle_item *item = sequence->first; item; item = item->next) {
        if (count == most) return most + 1;
        values[count++] = item->value;
    }
    return count;
}

bool q_pickle_is_text(const struct q_pickle_value *value, const char *text) {
    return value->type == Q_PICKLE_TEXT && strcmp(value->text, text) == 0;
}
