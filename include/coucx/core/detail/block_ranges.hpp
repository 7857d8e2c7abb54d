#pragma once

#include <optional>
#include <vector>

#include "coucx/core/blocks.hpp"
#include "coucx/core/detail/rma/block_source.hpp"

namespace coucx::detail {

/// Throws what the user should see. With a tag, it notifies the peer afterwards.
task<> access_and_notify(ref<peer_link> link, block_source& blocks, access_request::type kind,
                         std::optional<tag_t> tag);

template <class Block, std::ranges::forward_range Range>
class range_source final : public block_source {
 public:
  explicit range_source(Range& range) : range_(range), at_(std::ranges::begin(range)) {}

  void rewind() override { at_ = std::ranges::begin(range_); }
  bool next(listed_block& into) override {
    if (at_ == std::ranges::end(range_)) return false;
    take(*at_, into);
    ++at_;
    return true;
  }

 private:
  static void take(const Block& block, listed_block& into) noexcept {
    const auto& [local, region, offset] = block;
    into = {local, region.get().state(), offset};
  }

  Range& range_;
  std::ranges::iterator_t<Range> at_;
};

template <class Block, std::ranges::view View>
task<> access_range(ref<peer_link> link, View blocks, std::optional<tag_t> tag) {
  if constexpr (std::ranges::forward_range<View>) {
    constexpr auto kind =
        std::is_same_v<Block, write_block> ? access_request::type::put : access_request::type::get;
    range_source<Block, View> source(blocks);
    co_await access_and_notify(std::move(link), source, kind, tag);
  } else {
    std::vector<Block> copied;
    for (auto&& each : blocks) copied.push_back(each);
    co_await access_range<Block>(std::move(link), std::span(copied), tag);
  }
}

}  // namespace coucx::detail
