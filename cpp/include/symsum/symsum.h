// clang-format off
/* The C interface of symsum. Generated from src/ffi by `make header`: do not edit.
 *
 * Every pointer must be valid for what its tensor or length describes. A struct is aligned, with
 * all its fields set. A tensor lies in one allocation. An input is initialised, and so are any gaps
 * between its elements, which vectors read across and ignore; an output need not be. During the
 * call no other thread may write to an input or use an output, and nothing that the call writes
 * may lie in a struct, sizes, strides or dims that it reads.
 *
 * Null pointers, bad sizes, and output tensors and masks that share memory with another tensor or
 * mask are reported as a status. Any thread may call any function. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of this interface. A library serves every program compiled with its own version of
// this header, or an earlier one.
#define SYMSUM_ABI_VERSION 2

// The most members. Every element is compared with this many, so fewer are repeated.
#define FEW 4

// How a call ended. One that failed for its arguments wrote nothing. After `INTERNAL`,
// `INTERRUPTED` or `OUT_OF_MEMORY`, its outputs may be partly written.
enum SymsumStatus
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Success.
  SYMSUM_STATUS_OK = 0,
  // A dim is out of range.
  SYMSUM_STATUS_BAD_DIM = 1,
  // An element type does not suit the operator.
  SYMSUM_STATUS_BAD_DTYPE = 2,
  // Any other bad argument.
  SYMSUM_STATUS_BAD_ARGUMENT = 3,
  // A fault in this library.
  SYMSUM_STATUS_INTERNAL = 4,
  // The function given to `symsum_set_interrupt` stopped it.
  SYMSUM_STATUS_INTERRUPTED = 5,
  // There is no memory for a buffer that grows with the input.
  SYMSUM_STATUS_OUT_OF_MEMORY = 6,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumStatus SymsumStatus;
#else
typedef uint32_t SymsumStatus;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The type of a tensor's elements.
enum SymsumDtype
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // IEEE single precision.
  SYMSUM_DTYPE_F32 = 0,
  // IEEE double precision.
  SYMSUM_DTYPE_F64 = 1,
  // IEEE half precision.
  SYMSUM_DTYPE_F16 = 2,
  // bfloat16.
  SYMSUM_DTYPE_BF16 = 3,
  // One byte, true unless it is zero.
  SYMSUM_DTYPE_BOOL = 4,
  // Unsigned, 8 bits.
  SYMSUM_DTYPE_U8 = 5,
  // Signed, 8 bits.
  SYMSUM_DTYPE_I8 = 6,
  // Signed, 16 bits.
  SYMSUM_DTYPE_I16 = 7,
  // Signed, 32 bits.
  SYMSUM_DTYPE_I32 = 8,
  // Signed, 64 bits.
  SYMSUM_DTYPE_I64 = 9,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumDtype SymsumDtype;
#else
typedef uint32_t SymsumDtype;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The ids of the activations. `R` rolls the `C` channels of `dim` forward by `C / 2`.
enum SymsumRule
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // `max(x, 0) + R(min(x, 0))`. No parameters.
  SYMSUM_RULE_SYMSUM = 0,
  // `softplus(x) - R(softplus(-x))`. Parameters: beta, threshold. It has no mask.
  SYMSUM_RULE_SOFT_SYMSUM = 1,
  // `hardtanh(x) + scale * R(softshrink(x, 1))`. Parameter: scale.
  SYMSUM_RULE_SOFTSHRINK_HARDTANH = 2,
  // Sorts each pair of channels. Parameters, each 0 or 1: adjacent (else halves), descending.
  SYMSUM_RULE_MAXMIN = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumRule SymsumRule;
#else
typedef uint32_t SymsumRule;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How elements are compared with a value.
enum SymsumComparison
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // `==`
  SYMSUM_COMPARISON_EQ = 0,
  // `!=`
  SYMSUM_COMPARISON_NE = 1,
  // `<`
  SYMSUM_COMPARISON_LT = 2,
  // `<=`
  SYMSUM_COMPARISON_LE = 3,
  // `>`
  SYMSUM_COMPARISON_GT = 4,
  // `>=`
  SYMSUM_COMPARISON_GE = 5,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumComparison SymsumComparison;
#else
typedef uint32_t SymsumComparison;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A kind of float.
enum SymsumClass
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Not a number.
  SYMSUM_CLASS_NAN = 0,
  // Either infinity.
  SYMSUM_CLASS_INFINITE = 1,
  // Neither of those.
  SYMSUM_CLASS_FINITE = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumClass SymsumClass;
#else
typedef uint32_t SymsumClass;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How two masks are combined.
enum SymsumLogic
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // `&`
  SYMSUM_LOGIC_AND = 0,
  // `|`
  SYMSUM_LOGIC_OR = 1,
  // `^`
  SYMSUM_LOGIC_XOR = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumLogic SymsumLogic;
#else
typedef uint32_t SymsumLogic;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// An operation on two floats.
enum SymsumArithmetic
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // `+`
  SYMSUM_ARITHMETIC_ADD = 0,
  // `-`
  SYMSUM_ARITHMETIC_SUB = 1,
  // `*`
  SYMSUM_ARITHMETIC_MUL = 2,
  // `/`
  SYMSUM_ARITHMETIC_DIV = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumArithmetic SymsumArithmetic;
#else
typedef uint32_t SymsumArithmetic;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How the length of a vector is measured.
enum SymsumNorm
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The sum of the magnitudes.
  SYMSUM_NORM_ONE = 0,
  // The root of the sum of the squares, which like torch's may overflow or underflow.
  SYMSUM_NORM_TWO = 1,
  // The largest magnitude.
  SYMSUM_NORM_INFINITY = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumNorm SymsumNorm;
#else
typedef uint32_t SymsumNorm;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The functions of two rows.
enum SymsumPairedKind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // `sum(x1 * x2)`; gamma is ignored.
  SYMSUM_PAIRED_KIND_LINEAR = 0,
  // `exp(-gamma * sum((x1 - x2)^2))`.
  SYMSUM_PAIRED_KIND_RBF = 1,
  // RBF where gamma is above 1e-6, else linear.
  SYMSUM_PAIRED_KIND_BY_GAMMA = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumPairedKind SymsumPairedKind;
#else
typedef uint32_t SymsumPairedKind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The elements that a search found, as a bit each.
typedef struct SymsumMatches SymsumMatches;

// A strided tensor in the caller's memory.
typedef struct SymsumTensor {
  // The first element. It need not be aligned, and may be NULL if the tensor is empty.
  void *data;
  // A `SymsumDtype`.
  uint32_t dtype;
  // The number of axes.
  size_t rank;
  // The length of each axis.
  const int64_t *sizes;
  // The step along each axis in elements, not negative; or NULL for row-major.
  const int64_t *strides;
} SymsumTensor;

// An activation with its arguments.
typedef struct SymsumActivation {
  // A `SymsumRule`.
  uint32_t rule;
  // The axis of the channels; a negative one counts from the end.
  int64_t dim;
  // The rule's parameters. Those it does not have are ignored.
  double params[2];
} SymsumActivation;

// Does tasks `begin` to `end - 1` of `work`.
typedef void (*SymsumTask)(void *work, size_t begin, size_t end);

// A thread pool to run on. Wherever one is taken, NULL means the library's own.
typedef struct SymsumExecutor {
  // Passed to `run`.
  void *pool;
  // Must call `task` on ranges that cover 0 to `count - 1` exactly once, from any threads, and
  // return when all have finished. Fewer than `grain` tasks are not worth a thread.
  void (*run)(void *pool, size_t count, size_t grain, SymsumTask task, void *work);
} SymsumExecutor;

// What batch normalisation knows of one channel.
typedef struct SymsumChannel {
  // What is subtracted.
  double mean;
  // One over the deviation.
  double inverse;
  // What the normalised value is multiplied by.
  double weight;
  // What is then added.
  double bias;
} SymsumChannel;

// A condition on each element: `element comparison value`.
typedef struct SymsumPredicate {
  // A `SymsumComparison`.
  uint32_t comparison;
  // The value's `SymsumDtype`: I64 for `integer`, which integers are compared with exactly;
  // or F32 or F64 for `real`, which they are rounded to that type to be compared with.
  // Against floats, the value is rounded to their type.
  uint32_t dtype;
  // The value, if it is an integer.
  int64_t integer;
  // The value, if it is not.
  double real;
} SymsumPredicate;

// Returns nonzero if the call that this thread is working on should stop.
typedef int (*SymsumInterrupt)(void);

// A window that slides over images. Each pair is down, and then across.
typedef struct SymsumWindow {
  // Its sides, from 1 to 32.
  size_t size[2];
  // Its steps, from 1 to 32.
  size_t stride[2];
  // How far before the image it starts, which is less than its side.
  size_t padding[2];
} SymsumWindow;

// Which measure of spread [`variance`] writes.
typedef struct SymsumSpread {
  // What is taken from the number of terms before dividing by it: 1 for Bessel's correction.
  double correction;
  // Whether to take the root, for the standard deviation.
  bool root;
} SymsumSpread;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The `SYMSUM_ABI_VERSION` of the library that is linked. The first version lacks this entry.
uint32_t symsum_abi_version(void);

// Writes the name of the SIMD level in use, with its terminator, to `name`, which holds 16 bytes.
SymsumStatus symsum_simd_level(char *name);

// Fails if two elements of `x` share an address, as every output is checked. It looks only at the
// sizes and strides, so `data` may be any address but NULL.
SymsumStatus symsum_check_overlap(const struct SymsumTensor *x);

// Asks Linux to back a fresh buffer of 4 MiB or more with huge pages, which makes the first
// write several times faster. The advice lasts until the memory is unmapped, so it suits a mapping
// of the caller's own better than malloc's heap. `SYMSUM_HUGEPAGES=0` turns it off.
void symsum_advise_huge_pages(const void *data, size_t bytes);

// Writes to `len` the bytes of mask that go with the output `y`. It looks only at the dtype,
// sizes and strides, so `data` may be any address but NULL.
SymsumStatus symsum_activation_mask_len(struct SymsumActivation activation,
                                        const struct SymsumTensor *y,
                                        size_t *len);

// Writes the activation of `x` to `y`. Fills `mask` for backward, unless it is NULL with length 0.
SymsumStatus symsum_activation_forward(struct SymsumActivation activation,
                                       const struct SymsumTensor *x,
                                       const struct SymsumTensor *y,
                                       uint8_t *mask,
                                       size_t mask_len,
                                       const struct SymsumExecutor *executor);

// As `symsum_activation_forward`, with `x` as its own output.
SymsumStatus symsum_activation_forward_in_place(struct SymsumActivation activation,
                                                const struct SymsumTensor *x,
                                                uint8_t *mask,
                                                size_t mask_len,
                                                const struct SymsumExecutor *executor);

// Writes `SYMSUM` or `MAXMIN` of the signed integers `x` to `y`; or if that is NULL, to `x`.
SymsumStatus symsum_activation_integers(struct SymsumActivation activation,
                                        const struct SymsumTensor *x,
                                        const struct SymsumTensor *y,
                                        const struct SymsumExecutor *executor);

// Writes the input's gradient to `grad_x`, from the output's and the mask. `grad` may have any
// strides; those of `grad_x` must be in the same order as the output's were.
SymsumStatus symsum_activation_backward(struct SymsumActivation activation,
                                        const struct SymsumTensor *grad,
                                        const uint8_t *mask,
                                        size_t mask_len,
                                        const struct SymsumTensor *grad_x,
                                        const struct SymsumExecutor *executor);

// Writes to `x` an input with the same derivatives as the one that `mask` was recorded from.
// Its strides must be in the same order as the output's were.
SymsumStatus symsum_activation_unpack(struct SymsumActivation activation,
                                      const uint8_t *mask,
                                      size_t mask_len,
                                      const struct SymsumTensor *x,
                                      const struct SymsumExecutor *executor);

// Writes the input's gradient to `result`, from the output's (`vector`) and the input.
SymsumStatus symsum_activation_vjp(struct SymsumActivation activation,
                                   const struct SymsumTensor *vector,
                                   const struct SymsumTensor *x,
                                   const struct SymsumTensor *result,
                                   const struct SymsumExecutor *executor);

// Writes the output's tangent to `result`, from the input's (`vector`) and the input.
SymsumStatus symsum_activation_jvp(struct SymsumActivation activation,
                                   const struct SymsumTensor *vector,
                                   const struct SymsumTensor *x,
                                   const struct SymsumTensor *result,
                                   const struct SymsumExecutor *executor);

// Writes `(x - mean) * inverse * weight + bias` to `out`, for the `count` channels along axis 1 of
// the floats `x`.
SymsumStatus symsum_batch_norm(const struct SymsumTensor *x,
                               const struct SymsumChannel *channels,
                               size_t count,
                               const struct SymsumTensor *out,
                               const struct SymsumExecutor *executor);

// Writes the gradients of each channel's weight and bias to `sums`, and that of `x` to `grad_x`,
// unless it is NULL. With `training`, the statistics count as those of `x`.
SymsumStatus symsum_batch_norm_backward(const struct SymsumTensor *grad,
                                        const struct SymsumTensor *x,
                                        const struct SymsumChannel *channels,
                                        size_t count,
                                        bool training,
                                        double (*sums)[2],
                                        const struct SymsumTensor *grad_x,
                                        const struct SymsumExecutor *executor);

// Writes `a` where the BOOL tensor `condition` is true and `b` where it is not. The three
// broadcast to the shape of `out`, whose dtype `a` and `b` have.
SymsumStatus symsum_where(const struct SymsumTensor *condition,
                          const struct SymsumTensor *a,
                          const struct SymsumTensor *b,
                          const struct SymsumTensor *out,
                          const struct SymsumExecutor *executor);

// Writes whether each element of `x` meets `predicate` to `out`, a BOOL tensor of its shape.
SymsumStatus symsum_mark(const struct SymsumTensor *x,
                         struct SymsumPredicate predicate,
                         const struct SymsumTensor *out,
                         const struct SymsumExecutor *executor);

// As `symsum_mark`, for whether each float is of `kind`, a `SymsumClass`.
SymsumStatus symsum_classify(const struct SymsumTensor *x,
                             uint32_t kind,
                             const struct SymsumTensor *out,
                             const struct SymsumExecutor *executor);

// Writes whether `a` and `b`, of one dtype, meet a `SymsumComparison`, to the BOOL tensor `out`,
// whose shape they broadcast to.
SymsumStatus symsum_compare(const struct SymsumTensor *a,
                            uint32_t comparison,
                            const struct SymsumTensor *b,
                            const struct SymsumTensor *out,
                            const struct SymsumExecutor *executor);

// Combines `a` and `b`, which broadcast to the shape of `out`, by a `SymsumLogic`. All are BOOL.
SymsumStatus symsum_logic(const struct SymsumTensor *a,
                          uint32_t logic,
                          const struct SymsumTensor *b,
                          const struct SymsumTensor *out,
                          const struct SymsumExecutor *executor);

// Copies `x` to `out`, which has its shape. They have one dtype, unless either is BOOL.
SymsumStatus symsum_copy(const struct SymsumTensor *x,
                         const struct SymsumTensor *out,
                         const struct SymsumExecutor *executor);

// Writes `a` and `b`, combined by a `SymsumArithmetic`, to `out`, whose shape they broadcast to. All
// are F32, or all F64.
SymsumStatus symsum_arithmetic(const struct SymsumTensor *a,
                               uint32_t operation,
                               const struct SymsumTensor *b,
                               const struct SymsumTensor *out,
                               const struct SymsumExecutor *executor);

// Sets the function that a long call asks whether to stop, or with NULL removes it. The calling
// thread asks about every 60 ms, while no task is running. A call that is stopped leaves its
// outputs partly written. Calls that work in place are never stopped.
void symsum_set_interrupt(SymsumInterrupt interrupt);

// Applies a `SymsumPairedKind` to the rows, the last dim, of `x1` and `x2`. Their other dims
// broadcast to the shape of `out`.
SymsumStatus symsum_paired_forward(uint32_t kind,
                                   double gamma,
                                   const struct SymsumTensor *x1,
                                   const struct SymsumTensor *x2,
                                   const struct SymsumTensor *out,
                                   const struct SymsumExecutor *executor);

// Writes the gradients of `x1`, `x2` and gamma, from the output's. Each may be NULL, if it is not
// wanted; the two tensors must be row-major.
SymsumStatus symsum_paired_backward(uint32_t kind,
                                    double gamma,
                                    const struct SymsumTensor *x1,
                                    const struct SymsumTensor *x2,
                                    const struct SymsumTensor *grad,
                                    const struct SymsumTensor *grad_x1,
                                    const struct SymsumTensor *grad_x2,
                                    double *grad_gamma,
                                    const struct SymsumExecutor *executor);

// Writes the largest element of each window on the floats `x`, of shape [N, C, H, W], to `out`, and
// its position in its plane to the I64 tensor `indices`. Their shape says how many windows there
// are, and each must cover an element. Of equal elements the first is taken, and of NaNs the last.
SymsumStatus symsum_max_pool(const struct SymsumTensor *x,
                             struct SymsumWindow window,
                             const struct SymsumTensor *out,
                             const struct SymsumTensor *indices,
                             const struct SymsumExecutor *executor);

// Zeroes `grad_x`, which is row-major or channels-last, and adds to it each element of `grad` at its
// index. An index outside the plane is passed over.
SymsumStatus symsum_max_pool_backward(const struct SymsumTensor *grad,
                                      const struct SymsumTensor *indices,
                                      const struct SymsumTensor *grad_x,
                                      const struct SymsumExecutor *executor);

// Sums `x` over `dims`, or over everything if there are none. `out` has the shape of `x`, with
// each reduced dim dropped or of length 1. Its dtype is that of a float `x` or a wider float; for
// integers and bool, any integer type, F32 or F64.
SymsumStatus symsum_sum(const struct SymsumTensor *x,
                        const int64_t *dims,
                        size_t dim_count,
                        const struct SymsumTensor *out,
                        const struct SymsumExecutor *executor);

// As `symsum_sum`, divided by the number of terms. `out` holds floats.
SymsumStatus symsum_mean(const struct SymsumTensor *x,
                         const int64_t *dims,
                         size_t dim_count,
                         const struct SymsumTensor *out,
                         const struct SymsumExecutor *executor);

// As `symsum_sum`, counting the elements that are not zero. `out` is I64.
SymsumStatus symsum_count_nonzero(const struct SymsumTensor *x,
                                  const int64_t *dims,
                                  size_t dim_count,
                                  const struct SymsumTensor *out,
                                  const struct SymsumExecutor *executor);

// As `symsum_sum`, for whether any element is not zero. Both tensors are BOOL or U8.
SymsumStatus symsum_any(const struct SymsumTensor *x,
                        const int64_t *dims,
                        size_t dim_count,
                        const struct SymsumTensor *out,
                        const struct SymsumExecutor *executor);

// As `symsum_any`, for whether none is zero.
SymsumStatus symsum_all(const struct SymsumTensor *x,
                        const int64_t *dims,
                        size_t dim_count,
                        const struct SymsumTensor *out,
                        const struct SymsumExecutor *executor);

// As `symsum_sum`, for where the largest element first lies, counted row-major over `dims`, which
// hold 1 to 2^31 - 1 elements. `indices` is I64. `values` gets the element, or is NULL. NaN wins.
SymsumStatus symsum_argmax(const struct SymsumTensor *x,
                           const int64_t *dims,
                           size_t dim_count,
                           const struct SymsumTensor *indices,
                           const struct SymsumTensor *values,
                           const struct SymsumExecutor *executor);

// As `symsum_argmax`, for the smallest element.
SymsumStatus symsum_argmin(const struct SymsumTensor *x,
                           const int64_t *dims,
                           size_t dim_count,
                           const struct SymsumTensor *indices,
                           const struct SymsumTensor *values,
                           const struct SymsumExecutor *executor);

// As `symsum_sum`, for the smallest and the largest element, in the dtype of `x`. Either output may
// be NULL. A NaN makes both NaN.
SymsumStatus symsum_min_max(const struct SymsumTensor *x,
                            const int64_t *dims,
                            size_t dim_count,
                            const struct SymsumTensor *min,
                            const struct SymsumTensor *max,
                            const struct SymsumExecutor *executor);

// As `symsum_sum`, for the variance or the deviation of floats. `mean` gets their mean, in the dtype
// of `out`, or is NULL.
SymsumStatus symsum_variance(const struct SymsumTensor *x,
                             const int64_t *dims,
                             size_t dim_count,
                             struct SymsumSpread spread,
                             const struct SymsumTensor *out,
                             const struct SymsumTensor *mean,
                             const struct SymsumExecutor *executor);

// As `symsum_sum`, for a `SymsumNorm` of floats, in their dtype.
SymsumStatus symsum_norm(const struct SymsumTensor *x,
                         const int64_t *dims,
                         size_t dim_count,
                         uint32_t norm,
                         const struct SymsumTensor *out,
                         const struct SymsumExecutor *executor);

// Writes to `count` the number of elements of `x` that meet `predicate`.
SymsumStatus symsum_count(const struct SymsumTensor *x,
                          struct SymsumPredicate predicate,
                          size_t *count,
                          const struct SymsumExecutor *executor);

// As `symsum_count`, and keeps the matches for `symsum_matches_write`. Free them with
// `symsum_matches_free`.
SymsumStatus symsum_find(const struct SymsumTensor *x,
                         struct SymsumPredicate predicate,
                         size_t *count,
                         struct SymsumMatches **matches,
                         const struct SymsumExecutor *executor);

// Writes the matches, in row-major order, to the I64 tensor `out`: their positions if its shape
// is [count], or their coordinates if it is [count, rank].
SymsumStatus symsum_matches_write(const struct SymsumMatches *matches,
                                  const struct SymsumTensor *out,
                                  const struct SymsumExecutor *executor);

// Frees what `symsum_find` made. NULL is allowed.
void symsum_matches_free(struct SymsumMatches *matches);

// Copies the part of `x` that the matches select to `out`. The axes of `x` from `dim` on start
// with the shape that was searched, and `out` has one axis of length `count` in their place.
SymsumStatus symsum_matches_gather(const struct SymsumMatches *matches,
                                   const struct SymsumTensor *x,
                                   size_t dim,
                                   const struct SymsumTensor *out,
                                   const struct SymsumExecutor *executor);

// The reverse of `symsum_matches_gather`, from `values` that broadcast to the selection's shape.
// It writes no other element of `x`.
SymsumStatus symsum_matches_scatter(const struct SymsumMatches *matches,
                                    const struct SymsumTensor *values,
                                    const struct SymsumTensor *x,
                                    size_t dim,
                                    const struct SymsumExecutor *executor);

// Sets the elements of `x` at which `mask` is true to `value`, which has rank 0 and the dtype of
// `x`. The mask is BOOL, and broadcasts to the shape of `x`. It writes no other element.
SymsumStatus symsum_masked_fill(const struct SymsumTensor *x,
                                const struct SymsumTensor *mask,
                                const struct SymsumTensor *value,
                                const struct SymsumExecutor *executor);

// Copies the rows of the matrix `x` that the I64 vector `indices` names to those of `out`. A
// negative index counts from the end. `x` and `out` have one dtype, which is not BOOL.
SymsumStatus symsum_take(const struct SymsumTensor *x,
                         const struct SymsumTensor *indices,
                         const struct SymsumTensor *out,
                         const struct SymsumExecutor *executor);

// Why this thread's last failed call failed. The text lasts until its next failure.
const char *symsum_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
