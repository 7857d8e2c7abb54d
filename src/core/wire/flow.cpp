#include "coucx/core/detail/wire/credit.hpp"

namespace coucx::detail {

task<status> flow::take_turn(semaphore::permit& turn, bool briefly) {
  auto acquire = turn_.acquire();
  const status acquired = co_await status_of(acquire);
  if (acquired.ok()) turn = acquire.await_resume();
  if (!briefly) unpark();
  co_return acquired;
}

task<status> flow::admit(semaphore::permit& turn) {
  status outcome = shut_;
  if (outcome.ok() && !turn) turn = turn_.try_acquire();
  if (outcome.ok() && !turn) outcome = co_await take_turn(turn, true);
  while (outcome.ok() && shut_.ok() && credit_ <= 0) outcome = co_await status_of(wait());
  co_return outcome.ok() ? shut_ : outcome;
}

}  // namespace coucx::detail
