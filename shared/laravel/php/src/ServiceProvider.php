<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Queue\QueueManager;
use Illuminate\Support\ServiceProvider as BaseProvider;

final class ServiceProvider extends BaseProvider
{
    public function register(): void
    {
        $this->mergeConfigFrom(__DIR__.'/../config.php', 'lambda-jobs');
        $this->callAfterResolving('queue', fn (QueueManager $queues) => $queues->extend('lambda-jobs', fn (): Connector => new Connector()));
        $this->commands(Inspect\Command::class);
    }

    public function boot(): void
    {
        // Outside the web group: sessions and CSRF tokens do not apply, and the signature does.
        foreach (['queue' => RunJob::class, 'schedule' => RunCommand::class] as $path => $controller) {
            $this->app->make('router')
                ->post(config('lambda-jobs.prefix')."/$path", $controller)
                ->middleware(Signature::class);
        }
    }
}
