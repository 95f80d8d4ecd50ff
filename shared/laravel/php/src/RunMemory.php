<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Cache\ApcStore;
use Illuminate\Cache\ArrayStore;
use Illuminate\Cache\DatabaseStore;
use Illuminate\Cache\FileStore;
use Illuminate\Cache\NullStore;
use Illuminate\Cache\Repository;
use Illuminate\Contracts\Foundation\Application;
use Illuminate\Filesystem\Filesystem;

/** Where runs are remembered: the app's cache, or else a folder if that is not shared between servers. */
final class RunMemory
{
    public const KEPT_SECONDS = 86400;

    private const PREFIX = 'lambda-jobs:';

    private Repository $cache;

    private ?string $folder = null;

    public function __construct(Application $app, private Filesystem $files)
    {
        $this->cache = $app->make('cache')->store(config('lambda-jobs.cache'));
        $store = $this->cache->getStore();
        if ($store instanceof ArrayStore || $store instanceof NullStore || $store instanceof FileStore || $store instanceof ApcStore) {
            $this->folder = $app->storagePath().'/framework/lambda-jobs';
            $this->cache = new Repository(new FileStore($files, $this->folder));
        }
    }

    public function get(string $key): mixed
    {
        return $this->cache->get(self::PREFIX.$key);
    }

    /** Tells whether the key was free. */
    public function add(string $key, mixed $value): bool
    {
        return $this->cache->add(self::PREFIX.$key, $value, self::KEPT_SECONDS);
    }

    public function put(string $key, mixed $value): void
    {
        $this->cache->put(self::PREFIX.$key, $value, self::KEPT_SECONDS);
    }

    public function forget(string $key): void
    {
        $this->cache->forget(self::PREFIX.$key);
    }

    /** Whether it would know of any run since then, on any server. A deploy may have cleared it. */
    public function isWholeSince(int $time): bool
    {
        // To name a store that is not shared is to say that there is one server.
        $seesAll = $this->folder === null || config('lambda-jobs.cache') !== null;

        return $seesAll && time() - $time < self::KEPT_SECONDS && ($this->get('since') ?? PHP_INT_MAX) <= $time;
    }

    /** Done with each run. Files and tables keep what has expired until it is read, so now and then this removes that. */
    public function keepUp(): void
    {
        $this->cache->rememberForever(self::PREFIX.'since', fn (): int => time());
        if (random_int(1, 1000) > 1) {
            return;
        }
        $store = $this->cache->getStore();
        if ($store instanceof DatabaseStore) {
            $table = config('cache.stores.'.(config('lambda-jobs.cache') ?? config('cache.default')).'.table');
            $store->getConnection()->table($table)->where('expiration', '<=', time())
                ->where('key', 'like', $store->getPrefix().self::PREFIX.'%')->delete();
        } elseif ($this->folder !== null) {
            foreach ($this->files->allFiles($this->folder) as $file) {
                if ((int) @filemtime($file->getPathname()) < time() - self::KEPT_SECONDS) {
                    $this->files->delete($file->getPathname());
                }
            }
        }
    }
}
