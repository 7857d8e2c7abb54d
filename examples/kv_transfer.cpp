// Moves a paged cache between two processes, as a language model's prefill and decode stages do.
//
//   kv_transfer own [-p PORT] [--bind ADDRESS]      fills pages for each request, until it is interrupted
//   kv_transfer pull [-p PORT] [--host HOST] [-n N] pulls them, and carries on if the owner restarts

#include <CLI/CLI.hpp>
#include <coucx/coucx.hpp>
#include <csignal>
#include <iostream>
#include <numeric>
#include <random>

#include "local_pair.hpp"

namespace {

using namespace std::chrono_literals;

// The cache has a region for each layer. A request has the same pages in all of them.
using page = std::array<std::uint64_t, 512>;
constexpr std::size_t layers = 8;
constexpr std::size_t pages_in_layer = 2048;
constexpr std::size_t pages_in_request = 128;

enum tag : coucx::tag_t { request_tag, pages_tag, pulled_tag };
using page_table = std::array<std::uint32_t, pages_in_request>;

/// Stands in for the model.
std::uint64_t contents(std::uint64_t request, std::size_t layer, std::size_t position) {
  return (((request * layers) + layer) * pages_in_request) + position;
}

class cache {
 public:
  explicit cache(const coucx::context& ucx) {
    for (auto& layer : pages_) {
      layer.resize(pages_in_layer);
      regions_.emplace_back(ucx, layer, coucx::access::read);
    }
    std::iota(free_.begin(), free_.end(), 0);
    std::ranges::shuffle(free_, std::minstd_rand());
  }

  [[nodiscard]] coucx::memory_catalog catalog() const { return coucx::memory_catalog(regions_); }

  coucx::task<> serve(coucx::endpoint& peer) {
    for (std::uint64_t request = 0;;) {
      co_await peer.tag_recv(coucx::bytes_of(request), request_tag);
      const auto share = co_await room_.acquire();
      const page_table table = fill(request);
      // Whether the peer has pulled them or has died, the pages are then free.
      const auto pulled = co_await coucx::as_result(
          coucx::when_all(peer.tag_send(table, pages_tag), peer.tag_recv_message(pulled_tag)));
      free_.insert(free_.end(), table.begin(), table.end());
      if (!pulled) co_return;
    }
  }

 private:
  page_table fill(std::uint64_t request) {
    page_table table{};
    for (std::size_t position = 0; position < table.size(); ++position) {
      table.at(position) = free_.back();
      free_.pop_back();
      for (std::size_t layer = 0; layer < layers; ++layer)
        pages_.at(layer)[table.at(position)].fill(contents(request, layer, position));
    }
    return table;
  }

  std::array<std::vector<page>, layers> pages_;
  std::vector<coucx::local_memory> regions_;  // After the pages, so that they are released first.
  std::vector<std::uint32_t> free_ = std::vector<std::uint32_t>(pages_in_layer);
  coucx::semaphore room_{pages_in_layer / pages_in_request};
};

int own(const std::string& bind, std::uint16_t port) {
  coucx::event_loop loop;
  coucx::signal_set interrupt{SIGINT, SIGTERM};
  const coucx::context ucx;
  cache pages(ucx);
  const coucx::region_server server(ucx, bind, port, pages.catalog(),
                                    [&pages](coucx::endpoint& peer) { return pages.serve(peer); });
  std::cout << "listening on " << bind << ':' << server.port() << '\n' << std::flush;
  loop.run(interrupt.wait());  // This thread is free to compute.
  return 0;
}

coucx::task<> pull_one(coucx::endpoint& owner, std::span<const coucx::remote_memory> regions,
                       std::uint64_t request, std::span<page> ours) {
  page_table table{};
  co_await owner.tag_send(coucx::bytes_of(request), request_tag);
  co_await owner.tag_recv(table, pages_tag);
  const auto block = [&](std::size_t i) {
    return coucx::read_block{ours[i], regions[i / pages_in_request],
                             table.at(i % pages_in_request) * sizeof(page)};
  };
  co_await owner.get_notify(std::views::iota(std::size_t{0}, ours.size()) | std::views::transform(block),
                            pulled_tag);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const std::uint64_t wanted = contents(request, i / pages_in_request, i % pages_in_request);
    if (std::ranges::count(ours[i], wanted) != std::ssize(ours[i]))
      throw std::runtime_error("a page is wrong");
  }
}

coucx::task<> pull_all(coucx::event_loop& loop, std::string host, std::uint16_t port, std::uint64_t count) {
  const coucx::context ucx;
  std::vector<page> ours(layers * pages_in_request);
  auto give_up_at = coucx::clock::now() + 30s;
  for (std::uint64_t done = 0; done < count;) {
    try {
      // Descriptors belong to one run of the owner, so they are imported with each connection.
      auto owner = co_await coucx::connect(loop, ucx, host, port);
      const auto regions = co_await coucx::with_timeout(10s, coucx::import_regions(owner));
      if (regions.size() != layers) throw std::runtime_error("the owner has another number of layers");
      std::cout << "connected over " << owner.transports().front() << ", at request " << done << '\n'
                << std::flush;
      for (; done < count; ++done) {
        co_await coucx::with_timeout(10s, pull_one(owner, regions, done, ours));
        give_up_at = coucx::clock::now() + 30s;
      }
      co_await owner.close();
      break;
    } catch (const coucx::error& failure) {
      if (coucx::clock::now() > give_up_at) throw;
      if (failure.code() != std::errc::connection_refused) std::cerr << failure.what() << "; trying again\n";
    }
    co_await coucx::sleep_for(100ms);
  }
  std::cout << "pulled " << count << " requests of " << ours.size() << " pages, and all are right\n";
}

int run(int argc, char** argv) {
  std::string host = "127.0.0.1";
  std::uint16_t port = 13339;
  std::uint64_t count = 1000;
  CLI::App app("Moves a paged cache between two processes.");
  app.require_subcommand(1);
  app.fallthrough();
  app.add_option("-p,--port", port, "The owner's port; 0 picks a free one")->capture_default_str();
  auto* owning = app.add_subcommand("own", "Own the cache");
  owning->add_option("--bind", host, "The address to listen on")->capture_default_str();
  auto* pulling = app.add_subcommand("pull", "Pull the pages of one request after another");
  pulling->add_option("--host", host, "The owner")->capture_default_str();
  pulling->add_option("-n,--requests", count, "How many")->check(CLI::PositiveNumber)->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  if (owning->parsed()) return own(host, port);
  coucx::event_loop loop;
  loop.run(pull_all(loop, host, port, count));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return examples::guarded("kv_transfer", [&] { return run(argc, argv); });
}
