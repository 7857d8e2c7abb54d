#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <span>

#include "coucx/base/detail/list.hpp"
#include "coucx/core/message_types.hpp"

namespace coucx::detail {

/// Finds the oldest of its items that has a given `tag`, in constant time. It does not own them, and they
/// leave by unlinking themselves, so it cannot count them: it grows when a search has to pass too many.
template <class Item>
class tag_buckets {
  using bucket = list<Item, Item>;

 public:
  void add(Item& item) noexcept { bucket_of(item.tag).push_back(item); }

  void insert(Item& item, auto is_earlier) noexcept { bucket_of(item.tag).insert(item, is_earlier); }

  [[nodiscard]] Item* find(tag_t tag) noexcept {
    std::size_t passed = 0;
    Item* found = nullptr;
    for (Item& item : bucket_of(tag)) {
      if (item.tag == tag) {
        found = &item;
        break;
      }
      ++passed;
    }
    if (passed > max_passed) spread();
    return found;
  }

 private:
  static constexpr std::size_t max_passed = 8;
  static constexpr unsigned max_bits = 16;

  [[nodiscard]] std::size_t count() const noexcept { return std::size_t{1} << bits_; }
  [[nodiscard]] bucket& bucket_of(tag_t tag) noexcept {
    return bits_ == 0 ? only_ : buckets_[(tag * 0x9e3779b97f4a7c15) >> (64 - bits_)];
  }

  void spread() noexcept {
    std::unique_ptr<bucket[]> previous(bits_ < max_bits ? new (std::nothrow) bucket[4 * count()] : nullptr);
    if (!previous) return;
    previous.swap(buckets_);
    const std::span<bucket> old(previous ? previous.get() : &only_, count());
    bits_ += 2;
    for (bucket& each : old) {
      while (!each.empty()) add(each.front());
    }
  }

  bucket only_;
  std::unique_ptr<bucket[]> buckets_;
  unsigned bits_ = 0;
};

}  // namespace coucx::detail
