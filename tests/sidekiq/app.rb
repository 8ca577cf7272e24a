# The local app, with a slow boot, a failing job, ActiveJob's wrapper and a capsule for the tests.

require_relative "../../headroom/local/app"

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
