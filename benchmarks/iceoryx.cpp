// lending.hpp's work on iceoryx, with polling subscribers. It starts iceoryx's daemon, so no other may be
// running.

#include <iceoryx_hoofs/log/logmanager.hpp>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>

#include "lending.hpp"

namespace {

using harness::require;

class ends {
 public:
  explicit ends(bool client)
      : client_(client), out_(topic(client), publishing()), in_(topic(!client), subscribing()) {
    while (!out_.hasSubscribers()) ::sched_yield();
  }

  void stream(std::size_t size, std::uint64_t count) {
    for (; count > 0; --count) {
      if (client_) {
        void* buffer = loan(size);
        harness::write_all(buffer, size, count);
        out_.publish(buffer);
      } else {
        const void* got = take();
        harness::read_all(got, size, count);
        in_.release(got);
      }
    }
    client_ ? in_.release(take()) : out_.publish(loan(8));
  }

  void ping_pong(std::size_t size, std::uint64_t count) {
    for (; count > 0; --count) {
      if (!client_) in_.release(take());
      out_.publish(loan(size));
      if (client_) in_.release(take());
    }
  }

 private:
  static iox::capro::ServiceDescription topic(bool from_client) {
    return {"coucx", "benchmark",
            from_client ? iox::capro::IdString_t("there") : iox::capro::IdString_t("back")};
  }
  static iox::popo::PublisherOptions publishing() {
    iox::popo::PublisherOptions options;
    options.subscriberTooSlowPolicy = iox::popo::ConsumerTooSlowPolicy::WAIT_FOR_CONSUMER;
    return options;
  }
  static iox::popo::SubscriberOptions subscribing() {
    iox::popo::SubscriberOptions options;
    options.queueCapacity = harness::lent_at_once;
    options.queueFullPolicy = iox::popo::QueueFullPolicy::BLOCK_PRODUCER;
    return options;
  }

  void* loan(std::size_t size) {
    const auto loaned = out_.loan(static_cast<std::uint32_t>(size));
    require(!loaned.has_error(), "loaning a chunk");
    return loaned.value();
  }

  const void* take() {
    for (;;) {
      if (const auto taken = in_.take(); !taken.has_error()) return taken.value();
    }
  }

  bool client_;
  iox::popo::UntypedPublisher out_;
  iox::popo::UntypedSubscriber in_;
};

void take_part(const harness::settings& chosen) {
  const harness::side pair(chosen);
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kOff,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
  iox::runtime::PoshRuntime::initRuntime(pair.client() ? iox::RuntimeName_t("coucx-client")
                                                       : iox::RuntimeName_t("coucx-server"));
  ends both(pair.client());
  harness::measure(
      chosen, pair.client(), [&](std::uint64_t count) { return pair.agree(count); },
      [&](std::uint64_t count) {
        chosen.bandwidth() ? both.stream(chosen.size, count) : both.ping_pong(chosen.size, count);
      });
}

}  // namespace

int main(int argc, char** argv) {
  const auto chosen = harness::parse(argc, argv);
  const pid_t daemon = ::fork();
  if (daemon == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGINT);
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
    // The benchmark stops both sides between runs, which its monitoring would take for their death.
    ::execlp("iox-roudi", "iox-roudi", "--monitoring-mode", "off", "--log-level", "off", nullptr);
    require(false, "starting iox-roudi");
  }
  // In a process of their own, since they sign off only when they exit.
  const pid_t sides = ::fork();
  if (sides == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    take_part(chosen);
    return 0;
  }
  int status = 0;
  ::waitpid(sides, &status, 0);
  ::kill(daemon, SIGINT);
  ::waitpid(daemon, nullptr, 0);
  return status == 0 ? 0 : 1;
}
