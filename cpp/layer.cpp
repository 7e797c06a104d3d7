// The whole layer as one translation unit: torch's headers take most of the time to compile, and
// this way they are read once.
#include <symsum/ops.h>

#include "ops/activation.cpp"
#include "ops/info.cpp"
#include "ops/paired.cpp"
#include "ops/reduce.cpp"
#include "ops/search.cpp"
#include "ops/where.cpp"
#include "support/abi.cpp"
#include "support/autograd.cpp"

bool symsum::detail::registered() { return true; }
