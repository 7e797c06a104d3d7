// Torch's Mersenne Twister, as the overrides see it.
#pragma once

#include <ATen/CPUFunctions.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include "../support/abi.h"
#include "../support/private.h"

namespace symsum::overrides {

/// Holds a generator's lock, as torch's kernels do while they draw.
class LockedGenerator {
 public:
  /// A null `handle` is the default generator.
  explicit LockedGenerator(const void* handle)
      : generator_(*static_cast<at::CPUGeneratorImpl*>(
            handle ? static_cast<c10::GeneratorImpl*>(const_cast<void*>(handle))
                   : at::detail::getDefaultCPUGenerator().unsafeGetGeneratorImpl())),
        lock_(generator_.mutex_) {}

  SymsumTwister read() const {
    const at::mt19937_data_pod data = generator_.engine().data();
    SymsumTwister state{{}, static_cast<uint32_t>(data.left_), data.next_};
    std::ranges::copy(data.state_, state.words);
    return state;
  }

  void write(const SymsumTwister& state) {
    at::mt19937 engine = generator_.engine();
    at::mt19937_data_pod data = engine.data();
    std::ranges::copy(state.words, data.state_.begin());
    data.left_ = static_cast<int>(state.left), data.next_ = state.next;
    engine.set_data(data);
    generator_.set_engine(engine);
  }

 private:
  at::CPUGeneratorImpl& generator_;
  std::lock_guard<decltype(c10::GeneratorImpl::mutex_)> lock_;
};

/// What torch's own kernel draws from `state`, which it moves on.
inline at::Tensor draw_privately(const SymsumRehearsal& draw, SymsumTwister& state) {
  const at::Generator generator = at::detail::createCPUGenerator();
  LockedGenerator(generator.unsafeGetGeneratorImpl()).write(state);
  at::Tensor x = at::detail::empty_cpu({draw.len}, abi::scalar_type(draw.dtype));
  const auto [a, b] = draw.parameters;
  if (draw.law == SYMSUM_LAW_BERNOULLI) at::cpu::bernoulli_(x, a, generator);
  if (draw.law == SYMSUM_LAW_UNIFORM) at::cpu::uniform_(x, a, b, generator);
  if (draw.law == SYMSUM_LAW_NORMAL) at::cpu::normal_(x, a, b, generator);
  if (draw.law == SYMSUM_LAW_EXPONENTIAL) at::cpu::exponential_(x, a, generator);
  if (draw.law == SYMSUM_LAW_INTEGERS) at::cpu::random_(x, int64_t(a), int64_t(b), generator);
  state = LockedGenerator(generator.unsafeGetGeneratorImpl()).read();
  return x;
}

}  // namespace symsum::overrides
