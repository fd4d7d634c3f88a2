#include "circuit.h"

#include "joins.h"
#if FLOATS
#include "vector.h"
#endif

#define V CK_VECTOR_BYTES
#define OPERAND(code) (bases[(code) & 3] + ((code) >> 2))
/* The last base is memory to fetch. */
#define FETCH(at) __builtin_prefetch(ahead + (at), 0, 2)
#define AHEAD const char *const ahead = bases[4]

/* Calls function(..., join) with a constant for each join that this type has. */
#define FOR_JOIN(function, ...)                                            \
    if (join == CK_JOIN_MAX) function(__VA_ARGS__, CK_JOIN_MAX);           \
    else if (join == CK_JOIN_MIN) function(__VA_ARGS__, CK_JOIN_MIN);      \
    else if (NUM_BYTES > 1 && join == CK_JOIN_SUM) function(__VA_ARGS__, CK_JOIN_SUM); \
    else if (NUM_CODE == CK_F64) function(__VA_ARGS__, CK_JOIN_MOMENTS)

/* Enough vectors side by side to hide the wait for each join, and few enough for the registers. */
#define ABREAST(join) (join == CK_JOIN_MOMENTS ? 2 : 4)
#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

INLINE partial tap(const ck_int *cell, char *const *bases, ck_int at, ck_int plane,
                   const int lifted, const int join) {
    partial p = load_partial(OPERAND(*cell) + at, plane, join);
    if (lifted) {
        double height;
        memcpy(&height, cell + 1, sizeof height);
        p.value += (num)height;
    }
    return p;
}

INLINE void join_vectors(char *to, const ck_int *cells, ck_int n, char *const *bases, ck_int at,
                         ck_int plane, const int vectors, const int lifted, const int join) {
    AHEAD;
    partial totals[4];
    EACH_VECTOR FETCH(at + v * V);
    EACH_VECTOR totals[v] = tap(cells, bases, at + v * V, plane, lifted, join);
    for (ck_int i = 1; i < n; i++) {
        cells += 1 + lifted;
        EACH_VECTOR
        totals[v] = joined(totals[v], tap(cells, bases, at + v * V, plane, lifted, join), join);
    }
    EACH_VECTOR store_partial(to + at + v * V, totals[v], plane, join);
}

/* A few cells keep their addresses in registers. */
INLINE void join_few(char *to, const ck_int *cells, const int n, char *const *bases,
                     ck_int length, const int join) {
    AHEAD;
    const char *from[5];
    UNROLL for (int i = 0; i < n; i++) from[i] = OPERAND(cells[i]);
    for (ck_int at = 0; at < length; at += V) {
        FETCH(at);
        partial total = load_partial(from[0] + at, 0, join);
        UNROLL for (int i = 1; i < n; i++)
            total = joined(total, load_partial(from[i] + at, 0, join), join);
        store(to + at, total.value);
    }
}

INLINE void join_gate(const ck_int *operands, ck_int n, char *const *bases, ck_int length,
                      ck_int plane, const int lifted, const int join) {
    char *to = OPERAND(operands[0]);
    ck_int at = 0;
#define FEW_CASE(count) case count: join_few(to, operands + 1, count, bases, length, join); return;
    if (!lifted && join != CK_JOIN_MOMENTS) switch (n) {
        FEW_CASE(2) FEW_CASE(3) FEW_CASE(4) FEW_CASE(5)
    }
    for (; at + (ABREAST(join) - 1) * V < length; at += ABREAST(join) * V)
        join_vectors(to, operands + 1, n, bases, at, plane, ABREAST(join), lifted, join);
    for (; at < length; at += V)
        join_vectors(to, operands + 1, n, bases, at, plane, 1, lifted, join);
}

INLINE void exchange(vec *low, vec *high) {
    const vec a = *low, b = *high;
    *low = lesser(a, b), *high = greater(a, b);
}

/* Batcher's odd-even merge of 8 and 8 wires, of which only `a` and `b` in the middle exist. The
 * others would hold the lowest and highest values, and so never move. */
INLINE void merge_wires(vec *wires, const int a, const int b) {
    UNROLL for (int level = 3; level >= 0; level--) {
        const int gap = 1 << level;
        UNROLL for (int i = 0; i < a + b; i++) {
            const int wire = 8 - a + i;
            if (i + gap < a + b && (level == 3 ? wire < 8 : wire & gap))
                exchange(wires + i, wires + i + gap);
        }
    }
}

INLINE void sort_few(vec *wires, const int n) { /* up to 4 */
    const int half = n / 2;
    if (half == 2) exchange(wires, wires + 1);
    if (n - half == 2) exchange(wires + half, wires + half + 1);
    merge_wires(wires, half, n - half);
}

INLINE void sort_wires(vec *wires, const int n) {
    const int first = MIN(n, 4), second = MIN(n - first, 4);
    sort_few(wires, first);
    if (second) sort_few(wires + first, second);
    if (n == 9) merge_wires(wires + 4, 4, 1);
    if (second) merge_wires(wires, first, n - first);
}

INLINE void order_gate(const ck_int *operands, const int n, char *const *bases, ck_int length,
                       const int merges) {
    AHEAD;
    char *to[CK_MOST_MERGED], *from[CK_MOST_MERGED];
    UNROLL for (int i = 0; i < n; i++)
        to[i] = OPERAND(operands[i]), from[i] = OPERAND(operands[n + i]);
    for (ck_int at = 0; at < length; at += V) {
        vec wires[CK_MOST_MERGED];
        if (!merges) FETCH(at);
        UNROLL for (int i = 0; i < n; i++) wires[i] = load(from[i] + at);
        if (merges) merge_wires(wires, (n + 1) / 2, n / 2);
        else sort_wires(wires, n);
        UNROLL for (int i = 0; i < n; i++) store(to[i] + at, wires[i]);
    }
}

INLINE void select_vectors(char *to, const ck_int *pairs, ck_int n, char *const *bases, ck_int at,
                           const int vectors) {
    AHEAD;
    vec least[8];
    EACH_VECTOR FETCH(at + v * V);
#define PAIR(v) greater(load(OPERAND(pairs[0]) + at + v * V), load(OPERAND(pairs[1]) + at + v * V))
    EACH_VECTOR least[v] = PAIR(v);
    for (ck_int i = 1; i < n; i++) {
        pairs += 2;
        EACH_VECTOR least[v] = lesser(least[v], PAIR(v));
    }
    EACH_VECTOR store(to + at + v * V, least[v]);
}

INLINE vec middle(vec a, vec b, vec c) {
    return greater(lesser(a, b), lesser(greater(a, b), c));
}

APART void middle_gate(const ck_int *operands, char *const *bases, ck_int length) {
    AHEAD;
    char *to = OPERAND(operands[0]), *from[9];
    UNROLL for (int i = 0; i < 9; i++) from[i] = OPERAND(operands[1 + i]);
    for (ck_int at = 0; at < length; at += V) {
#define CELL(i) load(from[i] + at)
        FETCH(at);
        store(to + at, middle(greater(greater(CELL(0), CELL(3)), CELL(6)),
                              middle(CELL(1), CELL(4), CELL(7)),
                              lesser(lesser(CELL(2), CELL(5)), CELL(8))));
    }
}

#if FLOATS
/* Addresses and weights all stay in registers. */
INLINE void weigh_few(const ck_int *operands, const int n, char *const *bases, ck_int length) {
    AHEAD;
    char *to = OPERAND(operands[0]), *from[CK_MOST_WEIGHED];
    vec weights[CK_MOST_WEIGHED];
    UNROLL for (int i = 0; i < n; i++) {
        from[i] = OPERAND(operands[1 + i]);
        weights[i] = splat(((const loose_num *)OPERAND(operands[1 + n]))[i]);
    }
    for (ck_int at = 0; at < length; at += V) {
        vec sums[2] = {{0}};
        FETCH(at);
        UNROLL for (int i = 0; i < n; i++)
            sums[n > 7 && i % 2] = muladd(CELL(i), weights[i], sums[n > 7 && i % 2]);
        store(to + at, n > 7 ? sums[0] + sums[1] : sums[0]);
    }
}
#endif

APART void weigh_gate(const ck_int *operands, ck_int n, char *const *bases, ck_int length) {
#if FLOATS
#define WEIGH_CASE(count) case count: weigh_few(operands, count, bases, length); break;
    switch (n) {
        WEIGH_CASE(1) WEIGH_CASE(2) WEIGH_CASE(3) WEIGH_CASE(4) WEIGH_CASE(5) WEIGH_CASE(6)
        WEIGH_CASE(7) WEIGH_CASE(8) WEIGH_CASE(9)
    }
#endif
}

static void run(const ck_int *gate, char *const given[4], ck_int bytes, int join, ck_int plane,
                ck_ahead ahead[2]) {
    char *bases[5] = {given[0], given[1], given[2], given[3]};
    while (*gate != CK_GATE_END) {
        const ck_int length = bytes + gate[1], n = gate[2], *operands = gate + 3;
        ck_ahead *const next = ahead + (ahead->at >= ahead->end);
        ck_int at = 0;
        bases[4] = next->at < next->end ? (char *)next->at : bases[0];
        if (next->at < next->end && *gate != CK_GATE_MERGE) next->at += length;
#define ORDER_CASE(count, merges) \
    case count: order_gate(operands, count, bases, length, merges); break;
        switch (*gate) {
        case CK_GATE_JOIN:
            FOR_JOIN(join_gate, operands, n, bases, length, plane, 0);
            gate = operands + 1 + n;
            break;
        case CK_GATE_LIFT:
            if (FLOATS && join == CK_JOIN_MAX)
                join_gate(operands, n, bases, length, 0, 1, CK_JOIN_MAX);
            else if (FLOATS)
                join_gate(operands, n, bases, length, 0, 1, CK_JOIN_MIN);
            gate = operands + 1 + 2 * n;
            break;
        case CK_GATE_SORT:
            switch (n) {
                ORDER_CASE(2, 0) ORDER_CASE(3, 0) ORDER_CASE(4, 0) ORDER_CASE(5, 0)
                ORDER_CASE(6, 0) ORDER_CASE(7, 0) ORDER_CASE(8, 0) ORDER_CASE(9, 0)
            }
            gate = operands + 2 * n;
            break;
        case CK_GATE_MERGE:
            switch (n) {
                ORDER_CASE(3, 1) ORDER_CASE(4, 1) ORDER_CASE(5, 1) ORDER_CASE(6, 1)
                ORDER_CASE(7, 1) ORDER_CASE(8, 1) ORDER_CASE(9, 1) ORDER_CASE(10, 1)
                ORDER_CASE(11, 1) ORDER_CASE(12, 1)
            }
            gate = operands + 2 * n;
            break;
        case CK_GATE_MIDDLE:
            middle_gate(operands, bases, length);
            gate = operands + 1 + n;
            break;
        case CK_GATE_WEIGH:
            weigh_gate(operands, n, bases, length);
            gate = operands + 2 + n;
            break;
        default:
            for (; at + 7 * V < length; at += 8 * V)
                select_vectors(OPERAND(operands[0]), operands + 1, n, bases, at, 8);
            for (; at < length; at += V)
                select_vectors(OPERAND(operands[0]), operands + 1, n, bases, at, 1);
            gate = operands + 1 + 2 * n;
        }
    }
}

/* A window that starts inside a block of `taps` rows is the rest of that block, joined with the
 * start of the next (van Herk's method). Nothing is ever taken out of a total. */
INLINE void scan_vectors(char *to, const char *from, ck_scan s, ck_int plane, const int vectors,
                         const int join) {
#define ROW(base, r) load_partial(base + (r) * s.step + v * V, plane, join)
#define PUT(r, value) store_partial(to + (r) * s.step + v * V, value, plane, join)
    for (ck_int first = 0; first < s.rows; first += s.taps) {
        const ck_int last = first + s.taps - 1, stop = MIN(last + 1, s.rows);
        partial totals[4];
        ck_int r = last;
        EACH_VECTOR totals[v] = ROW(from, r);
        while (r >= stop) {
            r--;
            EACH_VECTOR totals[v] = joined(totals[v], ROW(from, r), join);
        }
        EACH_VECTOR PUT(r, totals[v]);
        while (r-- > first) {
            EACH_VECTOR totals[v] = joined(totals[v], ROW(from, r), join);
            EACH_VECTOR PUT(r, totals[v]);
        }
        if (stop == first + 1) continue;
        EACH_VECTOR totals[v] = ROW(from, last + 1);
        for (r = first + 1;; r++) {
            EACH_VECTOR PUT(r, joined(ROW(to, r), totals[v], join));
            if (r + 1 == stop) break;
            EACH_VECTOR totals[v] = joined(totals[v], ROW(from, r + s.taps), join);
        }
    }
}

/* The last vector overlaps the one before, whose results it makes again. */
INLINE void scan_rows(char *to, const char *from, ck_scan s, ck_int plane, const int join) {
    ck_int at = 0;
    for (; at + ABREAST(join) * V <= s.width; at += ABREAST(join) * V)
        scan_vectors(to + at, from + at, s, plane, ABREAST(join), join);
    for (; at < s.width; at += V)
        scan_vectors(to + MIN(at, s.width - V), from + MIN(at, s.width - V), s, plane, 1, join);
}

static void scan(char *to, const char *from, const ck_scan *s, int join, ck_int plane) {
    FOR_JOIN(scan_rows, to, from, *s, plane);
}

KERNEL_TABLE(ck_circuits) = {run, scan};
