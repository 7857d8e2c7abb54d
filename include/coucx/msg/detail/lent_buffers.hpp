#pragma once

#include "coucx/base/detail/recycler.hpp"
#include "coucx/core/detail/wire/tag_buckets.hpp"
#include "coucx/core/pooled_buffer.hpp"

namespace coucx::detail {

/// The buffers that a channel's peer is reading in place, by the numbers of their messages.
class lent_buffers {
 public:
  lent_buffers() = default;
  ~lent_buffers() { write_off_all(); }

  void add(std::uint32_t sequence, pooled_buffer&& buffer) {
    auto* made = new entry;
    made->tag = sequence;
    made->buffer = std::move(buffer);
    by_sequence_.add(*made);
    all_.push_back(*made);
  }
  void take_back(std::uint32_t sequence) noexcept { delete by_sequence_.find(sequence); }
  /// For the end of the connection, after which the peer may go on reading them and could not tell us.
  void write_off_all() noexcept {
    while (!all_.empty()) std::unique_ptr<entry>(&all_.pop_front())->buffer.write_off();
  }

 private:
  struct entry : recycled, list_hook<entry>, list_hook<> {
    tag_t tag = 0;
    pooled_buffer buffer;
  };

  tag_buckets<entry> by_sequence_;
  list<entry> all_;
};

}  // namespace coucx::detail
