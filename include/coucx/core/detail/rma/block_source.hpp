#pragma once

#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/rma/remote_region.hpp"

namespace coucx::detail {

/// One block of a list. For a get, `local` is really writable.
struct listed_block {
  const_buffer local;
  remote_region* target = nullptr;
  std::size_t offset = 0;
};

/// A list, which is read twice: to check it, and to move it.
class block_source {
 public:
  virtual void rewind() = 0;
  /// False at the end.
  [[nodiscard]] virtual bool next(listed_block& into) = 0;

 protected:
  ~block_source() = default;
};

struct list_report {
  std::size_t size = 0;
  std::optional<std::size_t> bad_block{};  // If it is set, nothing has been moved.
};

/// Puts or gets a whole list, each block by the best path that its region has. It follows pass_fences().
task<status> access_list(peer_link& link, block_source& blocks, access_request::type kind,
                         list_report& report);

}  // namespace coucx::detail
