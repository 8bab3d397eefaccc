// Kernels for this processor's vector instructions. Each leaves the same bytes in memory as the
// kernel of its name.
#pragma once
#include "kernel.hpp"

namespace cuzk::ifma {

inline std::unordered_map<std::string, Kernel> replacements;

}  // namespace cuzk::ifma
