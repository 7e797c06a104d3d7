#include "call.h"

#include <symsum/ops.h>

#include "../support/dispatch.h"

std::unique_ptr<at::Tensor> symsum::bridge::Call::run(rust::Str name) {
  find_schema(std::string(name)).callBoxed(stack_);
  return std::make_unique<Tensor>(std::move(stack_.back()).toTensor());
}

void symsum::bridge::swap_acceleration(bool& enabled, rust::Vec<rust::String>& skip,
                                       int64_t& min_elements) {
  Acceleration wanted{enabled};
  for (const rust::String& name : skip) wanted.skip.emplace_back(name);
  if (min_elements >= 0) wanted.min_elements = min_elements;
  const Acceleration before = accelerate(wanted);
  enabled = before.enabled;
  skip.clear();
  for (const std::string& name : before.skip) skip.emplace_back(name);
  min_elements = before.min_elements.value_or(-1);
}
