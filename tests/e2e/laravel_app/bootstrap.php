<?php

// A Laravel app wired by hand, on Debian's packages. Its state lives in the folder APP_STATE.

declare(strict_types=1);

use Illuminate\Config\Repository;
use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Contracts;
use Illuminate\Foundation;
use Illuminate\Foundation\Bootstrap;
use Illuminate\Queue\Events;

require 'Illuminate/autoload.php';

const PACKAGE = __DIR__.'/../../../shared/laravel/php';

spl_autoload_register(function (string $class): void {
    if (str_starts_with($class, 'LambdaJobs\\')) {
        require PACKAGE.'/src/'.strtr(substr($class, strlen('LambdaJobs\\')), '\\', '/').'.php';
    }
});
require __DIR__.'/sqs.php';
require __DIR__.'/jobs.php';
require __DIR__.'/cases.php';
require __DIR__.'/movable.php';

const BOOTSTRAPPERS = [Bootstrap\RegisterFacades::class, Bootstrap\RegisterProviders::class, Bootstrap\BootProviders::class];

final class HttpKernel extends Foundation\Http\Kernel
{
    protected $bootstrappers = BOOTSTRAPPERS;

    protected $middleware = [
        Illuminate\Http\Middleware\TrustProxies::class,
        Foundation\Http\Middleware\PreventRequestsDuringMaintenance::class,
        Foundation\Http\Middleware\ValidatePostSize::class,
        Foundation\Http\Middleware\TrimStrings::class,
        Foundation\Http\Middleware\ConvertEmptyStringsToNull::class,
    ];
}

final class ConsoleKernel extends Foundation\Console\Kernel
{
    protected $bootstrappers = BOOTSTRAPPERS;

    protected function commands(): void
    {
        $this->command('report:send {--to=} {--status=0}', function (): int {
            App\note("report to {$this->option('to')}");

            return (int) $this->option('status');
        });
    }

    protected function schedule(Schedule $schedule): void
    {
        $schedule->call(fn () => App\note('scheduler'))->everyMinute();
    }
}

$state = getenv('APP_STATE');
$app = new Foundation\Application($state);
$app['env'] = 'production';
$app->instance('config', new Repository([
    'app' => [
        'key' => getenv('APP_KEY'),
        'url' => 'https://example.test/shop',
        'cipher' => 'AES-256-CBC',
        'timezone' => 'UTC',
        'maintenance' => ['driver' => 'file'],
        'providers' => [
            Illuminate\Bus\BusServiceProvider::class,
            Illuminate\Cache\CacheServiceProvider::class,
            Illuminate\Database\DatabaseServiceProvider::class,
            Illuminate\Encryption\EncryptionServiceProvider::class,
            Illuminate\Filesystem\FilesystemServiceProvider::class,
            Illuminate\Queue\QueueServiceProvider::class,
            Illuminate\View\ViewServiceProvider::class,
            Foundation\Providers\FoundationServiceProvider::class,
            Foundation\Providers\ConsoleSupportServiceProvider::class,
            ...json_decode(file_get_contents(PACKAGE.'/composer.json'))->extra->laravel->providers,
        ],
    ],
    'view' => ['paths' => [], 'compiled' => "$state/storage"],
    'cache' => [
        'default' => getenv('CACHE') ?: 'db',
        'stores' => ['db' => ['driver' => 'database', 'table' => 'cache'], 'array' => ['driver' => 'array']],
    ],
    'logging' => ['default' => 'file', 'channels' => ['file' => ['driver' => 'single', 'path' => "$state/laravel.log"]]],
    'database' => ['default' => 'db', 'connections' => ['db' => ['driver' => 'sqlite', 'database' => "$state/db"]]],
    'queue' => [
        'default' => 'main',
        'connections' => ['main' => [
            'driver' => getenv('QUEUE') ?: 'lambda-jobs',
            'queue' => 'default',
            'table' => 'jobs',
            'retry_after' => 3,
            'prefix' => 'http://127.0.0.1/0',
            'queues' => ['reports' => 'http://127.0.0.1/0/slow'],
            'overflow' => ['enabled' => true, 'always' => (bool) getenv('OVERFLOW'), 'delete_after_processing' => true],
        ]],
        'batching' => ['database' => 'db'],
        'failed' => ['driver' => 'database-uuids', 'database' => 'db', 'table' => 'failed_jobs'],
    ],
]));
$app->singleton(Contracts\Http\Kernel::class, HttpKernel::class);
$app->singleton(Contracts\Console\Kernel::class, ConsoleKernel::class);
$app->singleton(Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class);
$app->booted(function () use ($app): void {
    foreach ([Events\JobProcessed::class, Events\JobFailed::class] as $event) {
        $app['events']->listen($event, fn (object $fired) => App\note(json_encode([$fired->job->resolveName(), class_basename($event)]), 'events'));
    }
    $app['events']->listen('shipped', App\Cases\Listens::class);
    $app['events']->listen('paid', App\Jobs\Thank::class);
});

return $app;
