/* Gathers the kernel tables of every build. Only `runtime` includes this. */
#ifndef CK_TABLES_H
#define CK_TABLES_H

#if defined(__x86_64__)
#define CK_EACH_ISA(F, name) F(name, baseline) F(name, avx2) F(name, avx512)
#elif defined(__aarch64__)
#define CK_EACH_ISA(F, name) F(name, neon)
#else
#define CK_EACH_ISA(F, name) F(name, baseline)
#endif

/* Defines name_of[instruction set], for a source in `untyped_sources`. */
#define CK_DECLARE(name, isa) extern const name name##_##isa;
#define CK_ENTRY(name, isa) &name##_##isa,
#define CK_UNTYPED_TABLES(name) \
    CK_EACH_ISA(CK_DECLARE, name) \
    static const name *const name##_of[3] = {CK_EACH_ISA(CK_ENTRY, name)};

/* Defines name_of[instruction set][type], for a source in `typed_sources`. */
#define CK_DECLARE_3(name, isa) \
    extern const name name##_##isa##_f32, name##_##isa##_f64, name##_##isa##_i64;
#define CK_ENTRY_3(name, isa) {&name##_##isa##_f32, &name##_##isa##_f64, &name##_##isa##_i64},
#define CK_TYPED_TABLES(name) \
    CK_EACH_ISA(CK_DECLARE_3, name) \
    static const name *const name##_of[3][3] = {CK_EACH_ISA(CK_ENTRY_3, name)};

/* The same, for kernels that are in `narrow_sources` too. */
#define CK_DECLARE_6(name, isa) \
    CK_DECLARE_3(name, isa)     \
    extern const name name##_##isa##_u32, name##_##isa##_u16, name##_##isa##_u8;
#define CK_ENTRY_6(name, isa)                                      \
    {&name##_##isa##_f32, &name##_##isa##_f64, &name##_##isa##_i64, \
     [CK_U32] = &name##_##isa##_u32, [CK_U16] = &name##_##isa##_u16, [CK_U8] = &name##_##isa##_u8},
#define CK_NARROW_TABLES(name) \
    CK_EACH_ISA(CK_DECLARE_6, name) \
    static const name *const name##_of[3][10] = {CK_EACH_ISA(CK_ENTRY_6, name)};

#include "product.h"
CK_TYPED_TABLES(ck_products)
#include "planes.h"
CK_TYPED_TABLES(ck_planes)
#include "strips.h"
CK_TYPED_TABLES(ck_strips)
#include "winograd.h"
CK_TYPED_TABLES(ck_winograd)
#include "move.h"
CK_NARROW_TABLES(ck_movers)
#include "norm.h"
CK_TYPED_TABLES(ck_norms)
#include "panel.h"
CK_TYPED_TABLES(ck_panels)
#include "pool.h"
CK_TYPED_TABLES(ck_poolers)

#include "overlap.h"
CK_TYPED_TABLES(ck_overlap)

#include "rows.h"
CK_UNTYPED_TABLES(ck_rows)

#include "cellwise.h"
CK_NARROW_TABLES(ck_cellwise)
#include "circuit.h"
CK_NARROW_TABLES(ck_circuits)
#include "histogram.h"
CK_UNTYPED_TABLES(ck_histograms)
#include "ranks.h"
CK_UNTYPED_TABLES(ck_ranks)

#endif
