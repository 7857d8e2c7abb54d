#pragma once

#include <functional>
#include <ranges>

#include "coucx/core/remote_memory.hpp"

namespace coucx {

/// One block of a list that endpoint::get() reads.
/// @ingroup memory
struct read_block {
  mutable_buffer into;                               ///< Where the bytes go. Its size is the block's.
  std::reference_wrapper<const remote_memory> from;  ///< The region.
  std::size_t offset = 0;                            ///< The place within it.
};

/// One block of a list that endpoint::put() writes.
/// @ingroup memory
struct write_block {
  const_buffer from;                               ///< The bytes.
  std::reference_wrapper<const remote_memory> to;  ///< The region.
  std::size_t offset = 0;                          ///< The place within it.
};

/// A container or view whose elements are, or convert to, `Block`. It is read twice, unless it can be read
/// only once: then it is copied first.
/// @ingroup memory
template <class Range, class Block>
concept block_range = std::ranges::input_range<Range> && std::ranges::viewable_range<Range> &&
                      std::convertible_to<std::ranges::range_reference_t<Range>, Block>;

/// What a list throws for a block that may not be accessed. No byte of the list has moved.
/// @ingroup errors
class block_error : public error {
 public:
  /// Reports that `context` failed with `code`, at block `index`.
  block_error(std::error_code code, const std::string& context, std::size_t index)
      : error(code, context), index_(index) {}

  /// The block's place in the list, from 0.
  [[nodiscard]] std::size_t index() const noexcept { return index_; }

 private:
  std::size_t index_;
};

}  // namespace coucx
