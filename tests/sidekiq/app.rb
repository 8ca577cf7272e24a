# The local app, with a slow boot, a failing job, ActiveJob's wrapper and a capsule for the tests.

require_relative "../../headroom/local/app"

warn "at the gate" if ENV["APP_GATE"]
sleep 0.1 while ENV["APP_GATE"] && !File.exist?(ENV["APP_GATE"])

class Wrapper < Work; end

class Failing < Work
  def perform(seconds)
    super
    raise "as asked"
  end
end

Sidekiq.configure_server do |config|
  if ENV["APP_CAPSULE"] && config.respond_to?(:capsule)
    config.capsule("single") do |capsule|
      capsule.concurrency = 1
      capsule.queues = ["single"]
    end
  end
end

# As sidekiq-limit_fetch does: only so many threads may fetch, and with 0 the queue is paused.
if ENV["APP_FETCH_LIMIT"]
  require "sidekiq/fetch"
  FETCHERS = Array.new(Integer(ENV["APP_FETCH_LIMIT"]), true)
  Sidekiq::BasicFetch.prepend(Module.new do
    def retrieve_work
      Thread.current[:may_fetch] ||= FETCHERS.pop
      return super if Thread.current[:may_fetch]

      sleep 0.5
      nil
    end
  end)
end
