class Work
  include Sidekiq::Worker

  def perform(seconds)
    Sidekiq.redis { |redis| redis.rpush("started", jid) }
    sleep seconds
    Sidekiq.redis { |redis| redis.rpush("finished", jid) }
  end
end
