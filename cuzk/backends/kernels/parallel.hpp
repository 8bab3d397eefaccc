// Loops on host threads.
#pragma once
#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace cuzk {

// Calls body(i) for each i below count, dealing the calls out one at a time, and rethrows the
// first exception. The caller is one of the threads.
template <class Body>
void parallel_for(size_t count, size_t threads, Body&& body) {
  std::atomic<size_t> next{0};
  std::exception_ptr failure;
  std::once_flag failed;
  auto work = [&] {
    try {
      for (size_t i; (i = next++) < count;) body(i);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
      next = count;
    }
  };
  std::vector<std::thread> others;
  try {
    while (others.size() + 1 < std::min(threads, count)) others.emplace_back(work);
  } catch (const std::system_error&) {
    // The threads that did start share the work.
  }
  work();
  for (auto& thread : others) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cuzk
