// A C program with only the header and the static library.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <symsum/symsum.h>
#include <sys/wait.h>
#include <unistd.h>

static const SymsumActivation kSymsum = {.rule = SYMSUM_RULE_SYMSUM, .dim = 1};
static const int64_t kShape[] = {1, 4};

static SymsumTensor floats(float* data, const int64_t* shape) {
  return (SymsumTensor){.data = data, .dtype = SYMSUM_DTYPE_F32, .rank = 2, .sizes = shape};
}

static void forward_and_backward(void) {
  float x[] = {1, -2, -3, 4}, y[4], grad[] = {10, 20, 30, 40}, grad_x[4];
  const SymsumTensor tx = floats(x, kShape), ty = floats(y, kShape);
  const SymsumTensor tgrad = floats(grad, kShape), tgrad_x = floats(grad_x, kShape);

  size_t len;
  assert(symsum_activation_mask_len(kSymsum, &ty, &len) == SYMSUM_STATUS_OK);
  uint8_t* mask = malloc(len);
  assert(symsum_activation_forward(kSymsum, &tx, &ty, mask, len, NULL) == SYMSUM_STATUS_OK);
  assert(symsum_activation_backward(kSymsum, &tgrad, mask, len, &tgrad_x, NULL) ==
         SYMSUM_STATUS_OK);
  assert(y[0] == -2 && y[1] == 0 && y[2] == 0 && y[3] == 2);
  assert(grad_x[0] == 10 && grad_x[1] == 40 && grad_x[2] == 10 && grad_x[3] == 40);
  free(mask);
}

static void find_negatives(void) {
  float x[] = {1, -2, -3, 4};
  const SymsumTensor tx = floats(x, kShape);
  const SymsumPredicate negative = {.comparison = SYMSUM_COMPARISON_LT, .dtype = SYMSUM_DTYPE_I64};
  size_t count;
  SymsumMatches* matches;
  assert(symsum_find(&tx, negative, &count, &matches, NULL) == SYMSUM_STATUS_OK && count == 2);
  int64_t positions[2], size = 2;
  const SymsumTensor out = {
      .data = positions, .dtype = SYMSUM_DTYPE_I64, .rank = 1, .sizes = &size};
  assert(symsum_matches_write(matches, &out, NULL) == SYMSUM_STATUS_OK);
  assert(positions[0] == 1 && positions[1] == 2);
  symsum_matches_free(matches);
}

static void run_serially(void* calls, size_t count, size_t grain, SymsumTask task, void* work) {
  (void)grain;
  ++*(int*)calls;
  task(work, 0, count);
}

static float sum_of_ones(const SymsumExecutor* executor) {
  static float ones[1 << 20], total;
  for (size_t i = 0; i < 1 << 20; ++i) ones[i] = 1;
  const int64_t all[] = {1024, 1024}, one[] = {1, 1};
  const SymsumTensor x = floats(ones, all), out = floats(&total, one);
  assert(symsum_sum(&x, NULL, 0, &out, executor) == SYMSUM_STATUS_OK);
  return total;
}

static void threads(void) {
  int calls = 0, status;
  assert(sum_of_ones(&(SymsumExecutor){&calls, run_serially}) == 1 << 20 && calls == 1);
  // The library's own pool must not hang a forked child.
  assert(sum_of_ones(NULL) == 1 << 20);
  if (fork() == 0) {
    alarm(60);
    _exit(sum_of_ones(NULL) != 1 << 20);
  }
  assert(wait(&status) > 0 && status == 0);
}

static int stop(void) { return 1; }

static void interrupts(void) {
  float x[] = {1, -3}, total = 7;
  const int64_t shape[] = {1 << 24, 2}, one[] = {1, 1}, repeat[] = {0, 1};
  const SymsumTensor rows = {x, SYMSUM_DTYPE_F32, 2, shape, repeat};
  const SymsumTensor large = floats(calloc(2 << 24, sizeof(float)), shape);
  const SymsumTensor out = floats(&total, one);
  symsum_set_interrupt(stop);
  assert(symsum_activation_forward(kSymsum, &rows, &large, NULL, 0, NULL) ==
         SYMSUM_STATUS_INTERRUPTED);
  assert(symsum_activation_forward_in_place(kSymsum, &large, NULL, 0, NULL) == SYMSUM_STATUS_OK);
  symsum_set_interrupt(NULL);
  assert(symsum_sum(&large, NULL, 0, &out, NULL) == SYMSUM_STATUS_OK && total == 0);
  free(large.data);
}

static void refused(const SymsumTensor* x, const SymsumTensor* y, SymsumStatus status,
                    const char* cause) {
  assert(symsum_activation_forward(kSymsum, x, y, NULL, 0, NULL) == status);
  assert(strstr(symsum_last_error(), cause));
}

static void bad_input(void) {
  float x[] = {1, 2, 3, 4}, y[] = {7, 7, 7, 7};
  const SymsumTensor good = floats(x, kShape), out = floats(y, kShape);
  const int64_t huge[] = {INT64_MAX, 4}, negative[] = {1, -4}, zero[] = {0, 0};
  const SymsumStatus bad = SYMSUM_STATUS_BAD_ARGUMENT;
  refused(NULL, &out, bad, "x is null");
  refused(&(SymsumTensor){NULL, SYMSUM_DTYPE_F32, 2, kShape, NULL}, &out, bad,
          "pointer of 4 elements is null");
  refused(&(SymsumTensor){x, SYMSUM_DTYPE_F32, 2, NULL, NULL}, &out, bad, "sizes is null");
  refused(&(SymsumTensor){x, SYMSUM_DTYPE_F32, SIZE_MAX, kShape, NULL}, &out, bad, "overflows");
  refused(&(SymsumTensor){x, SYMSUM_DTYPE_F32, 2, huge, NULL}, &out, bad, "overflow");
  refused(&(SymsumTensor){x, SYMSUM_DTYPE_F32, 2, negative, NULL}, &out, bad, "negative sizes");
  refused(&(SymsumTensor){x, SYMSUM_DTYPE_F32, 2, kShape, negative}, &out, bad, "negative strides");
  refused(&(SymsumTensor){x, 99, 2, kShape, NULL}, &out, bad, "unknown dtype 99");
  refused(&(SymsumTensor){x, SYMSUM_DTYPE_I32, 2, kShape, NULL}, &out, SYMSUM_STATUS_BAD_DTYPE,
          "I32");
  refused(&good, &(SymsumTensor){y, SYMSUM_DTYPE_F32, 1, kShape, NULL}, SYMSUM_STATUS_BAD_DIM,
          "dim 1");
  refused(&good, &(SymsumTensor){y, SYMSUM_DTYPE_F32, 2, kShape, zero}, bad,
          "single memory location");
  refused(&out, &out, bad, "shares memory");
  assert(symsum_activation_backward(kSymsum, &good, NULL, 12, &out, NULL) == bad);
  assert(symsum_activation_forward(kSymsum, &good, &out, NULL, 0, &(SymsumExecutor){0}) == bad);
  assert(y[0] == 7 && y[1] == 7 && y[2] == 7 && y[3] == 7);
}

static void no_memory(void) {
  const int64_t size = INT64_C(1) << 60, stride = 0;
  const SymsumTensor vast = {"", SYMSUM_DTYPE_U8, 1, &size, &stride};
  const SymsumPredicate zero = {.dtype = SYMSUM_DTYPE_I64};
  size_t count;
  SymsumMatches* matches;
  assert(symsum_find(&vast, zero, &count, &matches, NULL) == SYMSUM_STATUS_OUT_OF_MEMORY);
}

int main(void) {
  assert(symsum_abi_version() == SYMSUM_ABI_VERSION);
  no_memory();
  forward_and_backward();
  find_negatives();
  threads();
  interrupts();
  bad_input();
  puts("C consumer: ok");
}
