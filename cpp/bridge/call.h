// What `src/torch/mod.rs` calls through `cxx`: any registered operator, by name, and the switch.
#pragma once

#include <ATen/core/ivalue.h>
#include <symsum/accelerate.h>

#include <memory>

#include "rust/cxx.h"

namespace rust::behavior {
// Torch's `what()` ends with a C++ backtrace, which is no use in a Rust error.
template <class Try, class Fail>
void trycatch(Try&& body, Fail&& fail) noexcept try {
  body();
} catch (const c10::Error& error) {
  fail(error.what_without_backtrace());
} catch (const std::exception& error) {
  fail(error.what());
}
}  // namespace rust::behavior

namespace symsum::bridge {

using Tensor = at::Tensor;

/// The arguments of a call, pushed in the order of its schema.
class Call {
 public:
  void tensor(const Tensor& value) { stack_.emplace_back(value); }
  void integer(int64_t value) { stack_.emplace_back(value); }
  void real(double value) { stack_.emplace_back(value); }
  void boolean(bool value) { stack_.emplace_back(value); }
  void text(rust::Str value) { stack_.emplace_back(std::string(value)); }
  void integers(rust::Slice<const int64_t> values) {
    stack_.emplace_back(at::IntArrayRef(values.data(), values.size()));
  }
  void none() { stack_.emplace_back(); }

  /// Runs `torch.ops.symsum.<name>`, where the name may end in an overload.
  std::unique_ptr<Tensor> run(rust::Str name);

 private:
  std::vector<c10::IValue> stack_;
};

inline std::unique_ptr<Call> new_call() { return std::make_unique<Call>(); }

/// Replaces the switch's settings with these, and these with what it had. A negative
/// `min_elements` stands for none.
void swap_acceleration(bool& enabled, rust::Vec<rust::String>& skip, int64_t& min_elements,
                       bool& exact);

/// The names of the ops under the switch, and how many calls one has taken.
rust::Vec<rust::String> override_names();
int64_t calls_taken(rust::Str name);

}  // namespace symsum::bridge
