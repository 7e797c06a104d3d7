#include "call.h"

#include <symsum/ops.h>

#include "../support/dispatch.h"

std::unique_ptr<at::Tensor> symsum::bridge::Call::run(rust::Str name) {
  find_schema(std::string(name)).callBoxed(stack_);
  return std::make_unique<Tensor>(std::move(stack_.back()).toTensor());
}

void symsum::bridge::swap_acceleration(bool& enabled, rust::Vec<rust::String>& skip,
                                       int64_t& min_elements, bool& exact) {
  Acceleration wanted{.enabled = enabled, .exact = exact};
  for (const rust::String& name : skip) wanted.skip.emplace_back(name);
  if (min_elements >= 0) wanted.min_elements = min_elements;
  const Acceleration before = accelerate(wanted);
  enabled = before.enabled, exact = before.exact;
  skip.clear();
  for (const std::string& name : before.skip) skip.emplace_back(name);
  min_elements = before.min_elements.value_or(-1);
}

rust::Vec<rust::String> symsum::bridge::override_names() {
  rust::Vec<rust::String> names;
  const auto op = find_schema("_overrides").typed<std::vector<std::string>(bool)>();
  for (const std::string& name : op.call(/*only_exact=*/false)) names.emplace_back(name);
  return names;
}

int64_t symsum::bridge::calls_taken(rust::Str name) {
  return find_schema("_calls_taken").typed<int64_t(std::string)>().call(std::string(name));
}
