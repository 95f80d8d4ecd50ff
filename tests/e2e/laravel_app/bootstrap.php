<?php

// A Laravel app wired by hand, on Debian's packages. Its state lives in the folder APP_STATE.

declare(strict_types=1);

use Illuminate\Config\Repository;
use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Contracts;
use Illuminate\Foundation;
use Illuminate\Foundation\Bootstrap;

require 'Illuminate/autoload.php';

const PACKAGE = __DIR__.'/../../../shared/laravel/php';

spl_autoload_register(function (string $class): void {
    if (str_starts_with($class, 'LambdaJobs\\')) {
        require PACKAGE.'/src/'.substr($class, strlen('LambdaJobs\\')).'.php';
    }
});
require __DIR__.'/jobs.php';

const BOOTSTRAPPERS = [Bootstrap\RegisterFacades::class, Bootstrap\RegisterProviders::class, Bootstrap\BootProviders::class];

final class HttpKernel extends Foundation\Http\Kernel
{
    protected $bootstrappers = BOOTSTRAPPERS;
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
        'cipher' => 'AES-256-CBC',
        'timezone' => 'UTC',
        'providers' => [
            Illuminate\Bus\BusServiceProvider::class,
            Illuminate\Cache\CacheServiceProvider::class,
            Illuminate\Database\DatabaseServiceProvider::class,
            Illuminate\Encryption\EncryptionServiceProvider::class,
            Illuminate\Filesystem\FilesystemServiceProvider::class,
            Illuminate\Queue\QueueServiceProvider::class,
            Foundation\Providers\ConsoleSupportServiceProvider::class,
            ...json_decode(file_get_contents(PACKAGE.'/composer.json'))->extra->laravel->providers,
        ],
    ],
    'cache' => ['default' => 'array', 'stores' => ['array' => ['driver' => 'array']]],
    'logging' => ['default' => 'file', 'channels' => ['file' => ['driver' => 'single', 'path' => "$state/laravel.log"]]],
    'database' => ['default' => 'db', 'connections' => ['db' => ['driver' => 'sqlite', 'database' => "$state/db"]]],
    // Debian has no AWS SDK for PHP. The database driver writes the same payloads, and the tests carry them over.
    'queue' => [
        'default' => 'db',
        'connections' => ['db' => ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default']],
        'failed' => ['driver' => 'database-uuids', 'database' => 'db', 'table' => 'failed_jobs'],
    ],
]));
$app->singleton(Contracts\Http\Kernel::class, HttpKernel::class);
$app->singleton(Contracts\Console\Kernel::class, ConsoleKernel::class);
$app->singleton(Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class);

return $app;
