#include "call.h"

#include <symsum/ops.h>

#include "../support/dispatch.h"

std::unique_ptr<at::Tensor> symsum::bridge::Call::run(rust::Str name) {
  find_schema(std::string(name)).callBoxed(stack_);
  return std::make_unique<Tensor>(std::move(stack_.back()).toTensor());
}
