#pragma once

#include "coucx/core/detail/memory/context_state.hpp"

namespace coucx::detail {

/// Copies bytes into a transport's buffer.
class transit_copier {
 public:
  /// `past_cache` is for many megabytes that another core will read: it gets them from memory nearly twice as
  /// fast as from a distant core's cache.
  transit_copier(context_state& context, bool past_cache) noexcept
      : context_(context), past_cache_(past_cache) {}
  transit_copier(const transit_copier&) = delete;
  transit_copier& operator=(const transit_copier&) = delete;
  /// Orders the copies before later stores.
  ~transit_copier();

  status copy(const mutable_buffer& to, const const_buffer& from) noexcept;

 private:
  context_state& context_;
  bool past_cache_;
};

}  // namespace coucx::detail
