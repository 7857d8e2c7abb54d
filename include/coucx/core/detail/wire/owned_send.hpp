#pragma once

#include <array>

#include "coucx/base/detail/recycler.hpp"
#include "coucx/core/detail/wire/requester.hpp"

namespace coucx::detail {

/// A message that nobody awaits. It owns its bytes, and deletes itself once they are sent.
class owned_send : public transfer, public recycled {
 public:
  static constexpr std::size_t max_header = 72;

  owned_send() : transfer(nullptr) {}
  ~owned_send() override = default;
  void done(status /*outcome*/) noexcept override {
    owner_->transfers.unsent_control -= control_cost_;
    delete this;
  }

  block payload;

 private:
  friend class sending_link;
  std::int64_t control_cost_ = 0;
  std::array<std::byte, max_header> header_;
};

}  // namespace coucx::detail
