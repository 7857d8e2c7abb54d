#pragma once

#include <span>
#include <vector>

#include "coucx/base/detail/recycler.hpp"
#include "coucx/core/detail/memory/region.hpp"

namespace coucx::detail {

/// Several buffers as UCX's scatter-gather list.
class iov_list {
 public:
  template <class Byte>
  explicit iov_list(std::span<const basic_buffer<Byte>> pieces)
      : storage_(pieces.size() * sizeof(ucp_dt_iov_t)) {
    for (const auto& piece : pieces) add(piece);
  }

  /// Sets the datatype and the memory type.
  void describe(ucp_request_param_t& param) const noexcept;
  [[nodiscard]] void* data() const noexcept { return storage_.data(); }
  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  /// UCX takes one memory type for the whole list.
  [[nodiscard]] bool mixes_memory_types() const noexcept { return mixed_; }

 private:
  void add(const_buffer piece);

  block storage_;
  std::size_t count_ = 0;
  memory_type type_ = memory_type::host;
  bool mixed_ = false;
  std::vector<region::pin> pins_;
};

}  // namespace coucx::detail
