// clang-format off
// The entries that only this layer calls. Generated from src/layer by `make header`: do not edit.

#pragma once

#include <symsum/symsum.h>

// Stands for a result's number where a tensor is only working memory.
#define SYMSUM_SCRATCH 3

// When an override's results are torch's, bit for bit, but for the payload of a NaN.
enum SymsumExactness
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // It makes no such promise.
  SYMSUM_EXACTNESS_NEVER = 0,
  // Whenever the call asks for it. It declines the calls on which it could not.
  SYMSUM_EXACTNESS_SOMETIMES,
  // On every call.
  SYMSUM_EXACTNESS_ALWAYS,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumExactness SymsumExactness;
#else
typedef uint8_t SymsumExactness;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Which fields of a `SymsumArgument` hold its value.
enum SymsumKind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // None: the argument is absent.
  SYMSUM_KIND_ABSENT = 0,
  // `integer`.
  SYMSUM_KIND_BOOL,
  // `integer`.
  SYMSUM_KIND_INTEGER,
  // `real`.
  SYMSUM_KIND_REAL,
  // `integer`, which is a `SymsumDtype` only if the kernels have that dtype.
  SYMSUM_KIND_DTYPE,
  // `len` of `int64_t` at `items`.
  SYMSUM_KIND_INTEGERS,
  // `len` of `SymsumArgument` at `items`, such as a list of tensors.
  SYMSUM_KIND_LIST,
  // `len` bytes at `items`.
  SYMSUM_KIND_TEXT,
  // `operand`.
  SYMSUM_KIND_TENSOR,
  // `items`, which is torch's generator.
  SYMSUM_KIND_GENERATOR,
  // None: a tensor that is not simply its memory, such as a sparse or a negated one.
  SYMSUM_KIND_UNUSUAL_TENSOR,
  // None: anything else, such as a complex number.
  SYMSUM_KIND_OTHER,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumKind SymsumKind;
#else
typedef uint32_t SymsumKind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The order of a tensor's axes in memory, by torch's names.
enum SymsumFormat
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Neither of the others.
  SYMSUM_FORMAT_NEITHER = 0,
  // Row-major.
  SYMSUM_FORMAT_CONTIGUOUS,
  // With axis 1 innermost.
  SYMSUM_FORMAT_CHANNELS_LAST,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumFormat SymsumFormat;
#else
typedef uint8_t SymsumFormat;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How an override has taken a tensor. As with Rust's borrows, it may read one many times over, or
// else take it once, to write.
enum SymsumClaim
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  SYMSUM_CLAIM_UNTOUCHED = 0,
  SYMSUM_CLAIM_READ,
  SYMSUM_CLAIM_WRITTEN,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumClaim SymsumClaim;
#else
typedef uint8_t SymsumClaim;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A family of distributions.
enum SymsumLaw
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // `bernoulli_(p)`.
  SYMSUM_LAW_BERNOULLI = 0,
  // `uniform_(from, to)`.
  SYMSUM_LAW_UNIFORM,
  // `normal_(mean, std)`.
  SYMSUM_LAW_NORMAL,
  // `exponential_(rate)`.
  SYMSUM_LAW_EXPONENTIAL,
  // `random_(from, to)`.
  SYMSUM_LAW_INTEGERS,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SymsumLaw SymsumLaw;
#else
typedef uint32_t SymsumLaw;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What the pool holds, in bytes. A block counts in full, even if little of it has been written.
typedef struct SymsumPoolUsage {
  // The blocks that are allocated now.
  size_t in_use;
  // Freed memory that is kept for reuse.
  size_t idle;
  // The most that has been in use at once.
  size_t peak;
} SymsumPoolUsage;

// An override, as the layer knows it.
typedef struct SymsumOverride {
  // For `symsum_override`. It is NULL if there is no such override.
  const void *handle;
  // What `skip` calls it.
  const char *name;
  // When it gives torch's bits.
  SymsumExactness exact;
  // Unless the user has set a threshold, it takes no call on fewer elements.
  size_t floor;
  // Whether its thresholds depend on no tensor's values.
  bool chooses_by_shape;
  // Whether it takes calls through `symsum_short_call`.
  bool has_short_path;
  // Whether their results are bools, and not float32.
  bool gives_bools;
} SymsumOverride;

// One of torch's tensors.
typedef struct SymsumOperand {
  // Its `TensorImpl`. With NULL, it is only sizes and strides.
  void *handle;
  // Its dtype is a `SymsumDtype` only if the kernels have it.
  SymsumTensor tensor;
  // The same number for tensors that share a storage.
  size_t storage;
  // Whether it has no gaps and no overlap.
  bool dense;
  // The format that it is contiguous in. Row-major comes first.
  SymsumFormat format;
  // The format that torch gives the results of image ops on it.
  SymsumFormat suggested;
} SymsumOperand;

// An argument of an op.
typedef struct SymsumArgument {
  SymsumKind kind;
  int64_t integer;
  double real;
  const void *items;
  size_t len;
  struct SymsumOperand operand;
  // The layer leaves it 0. It records how the override has taken a tensor.
  SymsumClaim claim;
} SymsumArgument;

// A `topk` along the rows of the matrix `x`, of which only those with some `numbers` are wanted.
typedef struct SymsumTop {
  SymsumTensor x;
  SymsumTensor numbers;
  bool largest;
  SymsumTensor values;
  SymsumTensor indices;
} SymsumTop;

// The state of a Mersenne Twister.
typedef struct SymsumTwister {
  // From these come the next draws, and then the next 624 words.
  uint32_t words[624];
  // One more than the number of draws before the words are renewed.
  uint32_t left;
  // The word of the next draw, if any is left.
  uint32_t next;
} SymsumTwister;

// A vector for torch's own kernel to draw.
typedef struct SymsumRehearsal {
  SymsumLaw law;
  double parameters[2];
  uint32_t dtype;
  int64_t len;
} SymsumRehearsal;

// Each takes the call's `torch` first, and sets its last argument. If torch raises, it returns
// false, and the layer raises that again once the override has returned.
typedef struct SymsumServices {
  // Makes the numbered result with the dtype, sizes and strides of `like`; or resizes the call's
  // `out=` for it, as torch would.
  bool (*allocate)(void *torch, size_t result, const SymsumTensor *like, struct SymsumOperand *made);
  // The same, laid out as torch's iterator would for `count` inputs that broadcast. For an `out=`
  // of another dtype it makes a tensor that the layer converts to that afterwards.
  bool (*allocate_for)(void *torch,
                       size_t result,
                       uint32_t dtype,
                       const struct SymsumOperand *inputs,
                       size_t count,
                       struct SymsumOperand *made);
  // What to write to, for an argument that the op changes.
  bool (*writable)(void *torch, void *handle, struct SymsumOperand *made);
  // A copy in another dtype.
  bool (*convert)(void *torch, void *handle, uint32_t dtype, struct SymsumOperand *made);
  // The dtype in which two tensors meet.
  bool (*promote)(void *torch, void *a, void *b, uint32_t *dtype);
  // Runs torch's own kernel, and makes its results the call's.
  bool (*run_kernel)(void *torch);
  // Has torch's `topk` write some rows of the results.
  bool (*top_of_rows)(void *torch, const struct SymsumTop *top);
  // Takes the lock of a generator, or with NULL of the default one, and reads its state.
  bool (*lock_generator)(void *torch, const void *generator, struct SymsumTwister *state);
  // Gives that generator a new state, and lets it go.
  bool (*unlock_generator)(void *torch, const struct SymsumTwister *state);
  // Has torch's own kernel draw from a private generator with this state, which it moves on.
  bool (*rehearse)(void *torch,
                   const struct SymsumRehearsal *draw,
                   struct SymsumTwister *state,
                   struct SymsumOperand *made);
} SymsumServices;

// A call of an op. It, and every tensor that the services make, lasts until the override returns.
typedef struct SymsumCall {
  // In the order of the op's schema.
  const struct SymsumArgument *arguments;
  size_t count;
  // How many of the last arguments are `out=` tensors.
  size_t outs;
  // Whether the op writes to its first argument.
  bool in_place;
  // Whether only torch's bits will do.
  bool exact;
  // Whether a convolution may use Winograd's method.
  bool winograd;
  // Whether torch has oneDNN, and the program has left it on.
  bool onednn;
  // Replaces every threshold, unless it is negative.
  int64_t min_elements;
  // Torch's default dtype.
  uint32_t default_dtype;
  // Its major and minor version.
  uint32_t version[2];
  uint32_t thread_count;
  const SymsumExecutor *threads;
  const struct SymsumServices *services;
  void *torch;
} SymsumCall;

// An elementwise call on `len` contiguous float32.
typedef struct SymsumShortCall {
  size_t len;
  const void *first;
  // It has `second_len` elements: `len`, or one for them all, or none.
  const void *second;
  size_t second_len;
  // Whether it is the form of `gelu` that uses `tanh`.
  bool by_tanh;
  // It is `first`, or overlaps neither input.
  void *out;
} SymsumShortCall;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// `bytes` bytes from the pool, or NULL if there are none. With `fresh`, they are a new mapping.
// Sets whether `symsum_memory_declare` could do anything for them.
void *symsum_memory_allocate(size_t bytes, bool fresh, bool *needs_purpose);

// Says whether all of a new block is about to be written. If so it gets huge pages at once, and if
// not it may lose its old contents, so call this before anything is written to it.
void symsum_memory_declare(void *data, bool will_be_filled);

// Frees `data` if it came from the pool, and returns whether it did.
bool symsum_memory_free(void *data);

// Sets whether the pool keeps freed memory for reuse.
void symsum_memory_keep(bool keeps);

// Gives the pool's idle memory back to Linux.
void symsum_memory_release(void);

// What the pool holds.
struct SymsumPoolUsage symsum_memory_usage(void);

// Registers the pool's `fork` handlers, which hold its lock. Call it once, and before registering
// any handler that may free a tensor.
void symsum_memory_guard_forks(void);

// The override of an overload of ATen's, such as "sum.dim_IntList".
struct SymsumOverride symsum_find_override(const char *overload);

// Offers a call to an override. If that declines, nothing is written, and `declined` is set to why.
// `loses` is set if that is because torch is as fast, or for a dtype.
SymsumStatus symsum_override(const void *handle,
                             const struct SymsumCall *call,
                             const char **declined,
                             bool *loses);

// Offers a call to an override that has a short path. If that declines, nothing is written, and
// `is_taken` stays as it is.
SymsumStatus symsum_short_call(const void *handle,
                               const struct SymsumShortCall *call,
                               bool *is_taken);

// Sets `name` to that of the profile of thresholds, which has `len` bytes and no terminator.
SymsumStatus symsum_profile(const char **name, size_t *len);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
