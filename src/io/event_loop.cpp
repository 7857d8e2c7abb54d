#include "coucx/io/event_loop.hpp"

#include "coucx/coro/event.hpp"

namespace coucx {
namespace {

task<> flag_end(task<> main, bool& ended) {
  try {
    co_await yield();  // User code starts inside the running loop.
    co_await main;
  } catch (...) {
    ended = true;
    throw;
  }
  ended = true;
}

}  // namespace

event_loop::event_loop(loop_options options) : reactor_(std::make_shared<detail::reactor>(options)) {
  reactor_->bind_if_first();
}

event_loop::~event_loop() {
  // The children's frames go first, while what they own can still reach the loop.
  spawned_.reset();
  reactor_->shut_down();
}

void event_loop::rethrow_later() {
  post([failure = std::current_exception()] { std::rethrow_exception(failure); });
}

void event_loop::run_to_end(task<> main) {
  if (main_scope_ != nullptr)
    detail::raise(errc::invalid_argument, "running an event loop from inside itself");
  reactor_->bind();
  detail::cancel_scope scope;
  bool ended = false;
  auto outer = flag_end(std::move(main), ended);
  outer.start(std::noop_coroutine(), scope);
  if (std::exchange(stop_pending_, false)) scope.request();
  main_scope_ = &scope;
  try {
    reactor_->run(ended);
  } catch (...) {
    main_scope_ = nullptr;
    throw;
  }
  main_scope_ = nullptr;
  outer.await_resume();
}

task<> event_loop::serve() {
  event never;
  [[maybe_unused]] const auto stopped = co_await as_result(never.wait());
  spawned_->cancel();
  co_await shielded(spawned_->join());
}

void event_loop::run() { run_to_end(serve()); }

void event_loop::stop() {
  post([this] {
    if (main_scope_ != nullptr) {
      main_scope_->request();
    } else {
      stop_pending_ = true;
    }
  });
}

}  // namespace coucx
